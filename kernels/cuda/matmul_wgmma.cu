// Matmul on Hopper's tensor cores: persistent blocks, in which one thread feeds a ring of stages by TMA
// and one or two warpgroups multiply them by wgmma. TMA pads and clips ragged edges, so the loop has no masks.
//
// Knobs: a block computes BLOCK_M x BLOCK_N, STAGES deep; CLUSTER_M blocks share their tile of B;
// GROUP_M is the height of a group in the tile order.
// From the solver: CONSUMERS warpgroups; STORE_COLUMNS per TMA store, or 0 to store from registers;
// A_, B_ and OUT_BATCH_UNIT, the elements in one step of a tensor map's third axis.
#include "chain.cuh"
#include "hopper.cuh"
#include "tile_order.cuh"
#include "wgmma.cuh"

constexpr int BLOCK_K = 64;  // 128 bytes, the width of the swizzle
constexpr int K_STEPS = ceil_div(K, BLOCK_K);
constexpr int STRIPS = BLOCK_M / 64 / CONSUMERS;  // of 64 rows, for each warpgroup
constexpr int CLUSTER_ROWS = ceil_div(M, BLOCK_M * CLUSTER_M), TILE_COLUMNS = ceil_div(N, BLOCK_N);
constexpr unsigned TILES = BATCH * CLUSTER_ROWS * TILE_COLUMNS;
constexpr bool A_K_MAJOR = A_STRIDE_K == 1, B_K_MAJOR = B_STRIDE_K == 1;
// 384 threads enter with 168 registers each, which is too few beside this many sums.
constexpr bool MOVES_REGISTERS = CONSUMERS == 2 && STRIPS * BLOCK_N / 2 > 96;

// Shared memory: the stages, two store buffers for each consumer warp, then the barriers.
constexpr int BOX_BYTES = 64 * BLOCK_K * 2, A_BYTES = BLOCK_M * BLOCK_K * 2, STAGE_BYTES = A_BYTES + BLOCK_N * BLOCK_K * 2;
constexpr int STORE_BYTES = 16 * STORE_COLUMNS * 2;
constexpr int STORE_BUFFERS = STAGES * STAGE_BYTES;
constexpr int FULL = STORE_BUFFERS + 4 * CONSUMERS * 2 * STORE_BYTES, EMPTY = FULL + 8 * STAGES;

// A place in the ring. It carries on from tile to tile, so the next tile loads during this one's epilogue.
struct Ring {
  unsigned stage = 0, phase = 0;
  INLINE void advance() {
    if (++stage == STAGES) stage = 0, phase ^= 1;
  }
};

struct Corner { int batch, m, n; };

INLINE Corner corner_of(unsigned index) {
  const Tile tile = tile_at<CLUSTER_ROWS, TILE_COLUMNS, ceil_div(GROUP_M, CLUSTER_M)>(index);
  return {tile.batch, (tile.row * CLUSTER_M + int(blockIdx.x % CLUSTER_M)) * BLOCK_M, tile.column * BLOCK_N};
}

// Loads this block's share of a slice, for all SHARERS blocks that need it.
template <bool K_MAJOR, int ROWS, int SHARERS>
INLINE void load_slice(unsigned target, const TensorMap& map, unsigned full, int row, int k, int batch) {
  const int rank = blockIdx.x % SHARERS;
  if constexpr (K_MAJOR) {
    constexpr int SHARE = ROWS / SHARERS;
    tma_load<SHARERS>(target + rank * SHARE * 128, map, full, k, row + rank * SHARE, batch);
  } else {
    constexpr int SHARE = BLOCK_K / SHARERS;
#pragma unroll
    for (int box = 0; box < ROWS / 64; box++)
      tma_load<SHARERS>(target + box * BOX_BYTES + rank * SHARE * 128, map, full, row + 64 * box, k + rank * SHARE, batch);
  }
}

INLINE void produce(unsigned shared, const TensorMap& a, const TensorMap& b) {
  Ring ring;
  for (unsigned index = blockIdx.x / CLUSTER_M; index < TILES; index += gridDim.x / CLUSTER_M) {
    const Corner corner = corner_of(index);
    const int batch_a = A_BATCH_OFFSET(corner.batch) / A_BATCH_UNIT, batch_b = B_BATCH_OFFSET(corner.batch) / B_BATCH_UNIT;
#pragma unroll 1
    for (int step = 0; step < K_STEPS; step++, ring.advance()) {
      const unsigned stage = shared + ring.stage * STAGE_BYTES, full = shared + FULL + 8 * ring.stage;
      barrier_wait(shared + EMPTY + 8 * ring.stage, ring.phase ^ 1);
      barrier_expect(full, STAGE_BYTES);
      load_slice<A_K_MAJOR, BLOCK_M, 1>(stage, a, full, corner.m, step * BLOCK_K, batch_a);
      load_slice<B_K_MAJOR, BLOCK_N, CLUSTER_M>(stage + A_BYTES, b, full, corner.n, step * BLOCK_K, batch_b);
    }
  }
  // The block must outlive its partner's last arrivals on these barriers.
  if constexpr (CLUSTER_M > 1)
    for (int i = 0; i < STAGES; i++, ring.advance()) barrier_wait(shared + EMPTY + 8 * ring.stage, ring.phase ^ 1);
}

// A stage is free once every consumer warp of the cluster has said so, because a partner writes into it.
INLINE void release(unsigned shared, unsigned stage) {
  const unsigned empty = shared + EMPTY + 8 * stage, lane = threadIdx.x % 32;
  if constexpr (CLUSTER_M == 1) {
    if (lane == 0) barrier_arrive(empty);
  } else {
    if (lane < CLUSTER_M) barrier_arrive_at(empty, lane);
  }
}

INLINE void multiply(float (&sums)[STRIPS][BLOCK_N / 2], unsigned shared, Ring& ring, int first_strip) {
  unsigned previous = 0;
#pragma unroll 1
  for (int step = 0; step < K_STEPS; step++, ring.advance()) {
    const unsigned stage = shared + ring.stage * STAGE_BYTES;
    const auto a = matrix_descriptor<A_K_MAJOR>(stage + first_strip * BOX_BYTES), b = matrix_descriptor<B_K_MAJOR>(stage + A_BYTES);
    barrier_wait(shared + FULL + 8 * ring.stage, ring.phase);
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < BLOCK_K / 16; k++)
#pragma unroll
      for (int strip = 0; strip < STRIPS; strip++)  // descriptors count in 16 bytes
        wgmma<A_K_MAJOR, B_K_MAJOR>(sums[strip], a + (strip * BOX_BYTES + k * (A_K_MAJOR ? 32 : 2048)) / 16,
                                    b + k * (B_K_MAJOR ? 32 : 2048) / 16, step > 0 || k > 0);
    wgmma_commit();
    // Waiting for the previous step only keeps the tensor cores busy across the loop's turn.
    wgmma_wait<1>();
    if (step > 0) release(shared, previous);
    previous = ring.stage;
  }
  wgmma_wait<0>();
  release(shared, previous);
#pragma unroll
  for (int strip = 0; strip < STRIPS; strip++) pin(sums[strip]);
}

// Stores a warp's 16 rows. Sums 2p and 2p + 1 are in row lane / 4 + 8 (p % 2), from column 8 (p / 2) + 2 (lane % 4).
template <int COLUMNS>
INLINE void store_rows(float (&sums)[BLOCK_N / 2], const Tensors& tensors, const TensorMap& out, Corner corner,
                       unsigned buffers, unsigned& turn) {
  const int lane = threadIdx.x % 32;
  auto row_of = [&](int p) { return corner.m + lane / 4 + p % 2 * 8; };
  auto column_of = [&](int p) { return corner.n + p / 2 * 8 + lane % 4 * 2; };
  if constexpr (COLUMNS == 0) {
#pragma unroll
    for (int p = 0; p < BLOCK_N / 4; p++) {
      float pair[2] = {sums[2 * p], sums[2 * p + 1]};
      finish(pair, tensors, corner.batch, row_of(p), column_of(p));
    }
  } else {
    // Each warp has its own buffers and issues its own stores, so the epilogue needs no block-wide barrier.
#pragma unroll
    for (int piece = 0; piece < BLOCK_N; piece += COLUMNS, turn ^= 1) {
      const unsigned buffer = buffers + turn * STORE_BYTES;
      if (lane == 0) tma_store_wait<1>();
      __syncwarp();
#pragma unroll
      for (int column = 0; column < COLUMNS; column += 16) {
        unsigned packed[4];
#pragma unroll
        for (int i = 0; i < 4; i++) {
          const int p = (piece + column) / 4 + i;
          float pair[2] = {sums[2 * p], sums[2 * p + 1]};
          // The store clips what lies outside, but the chain's loads must stay inside.
          apply_chain(pair, tensors, corner.batch, M % (BLOCK_M * CLUSTER_M) ? min(row_of(p), int(M) - 1) : row_of(p),
                      N % BLOCK_N ? min(column_of(p), int(N) - 2) : column_of(p));
          packed[i] = narrow_pair<TypeOut>(pair[0], pair[1]);
        }
        store_matrices(buffer + swizzle<2 * COLUMNS>(2 * (lane % 16 * COLUMNS + column + lane / 16 * 8)), packed);
      }
      fence_for_tma();
      __syncwarp();
      if (lane == 0) tma_store(out, buffer, corner.n + piece, corner.m, OUT_OFFSET(corner.batch, 0, 0) / OUT_BATCH_UNIT);
    }
  }
}

INLINE void consume(unsigned shared, const Tensors& tensors, const TensorMap& out, int warp) {
  const int first_strip = warp / 4 * STRIPS;
  Ring ring;
  unsigned turn = 0;
  float sums[STRIPS][BLOCK_N / 2];
  for (unsigned index = blockIdx.x / CLUSTER_M; index < TILES; index += gridDim.x / CLUSTER_M) {
    multiply(sums, shared, ring, first_strip);
    const Corner corner = corner_of(index);
#pragma unroll
    for (int strip = 0; strip < STRIPS; strip++)
      store_rows<STORE_COLUMNS>(sums[strip], tensors, out, {corner.batch, corner.m + 64 * (first_strip + strip) + warp % 4 * 16, corner.n},
                                shared + STORE_BUFFERS + warp * 2 * STORE_BYTES, turn);
  }
  if (STORE_COLUMNS > 0 && threadIdx.x % 32 == 0) tma_store_wait<0>();  // shared memory dies with the block
}

extern "C" __global__ void __launch_bounds__(128 * (CONSUMERS + 1), 1)
#if CLUSTER_M > 1
__cluster_dims__(CLUSTER_M, 1, 1)
#endif
matmul_wgmma(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, const __grid_constant__ TensorMap out,
             const Tensors tensors) {
  extern __shared__ __align__(1024) char shared_memory[];  // the swizzle repeats every 1024 bytes
  const unsigned shared = __cvta_generic_to_shared(shared_memory);
  // The shuffle tells the compiler that the value is the same across the warp.
  const int warp = __shfl_sync(0xffffffff, threadIdx.x / 32, 0);

  if (threadIdx.x == 0) {
    tma_prefetch_map(a);
    tma_prefetch_map(b);
    if (STORE_COLUMNS > 0) tma_prefetch_map(out);
    for (int stage = 0; stage < STAGES; stage++) {
      barrier_init(shared + FULL + 8 * stage, 1);
      barrier_init(shared + EMPTY + 8 * stage, 4 * CONSUMERS * CLUSTER_M);
    }
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  if constexpr (CLUSTER_M > 1) cluster_sync();
  else __syncthreads();

  if (warp < 4) {
    if constexpr (MOVES_REGISTERS) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (threadIdx.x == 0) produce(shared, a, b);
  } else {
    if constexpr (MOVES_REGISTERS) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    consume(shared, tensors, out, warp - 4);
  }
}
