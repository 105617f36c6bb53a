// Matmul and convolution on Hopper's tensor cores: persistent blocks, in which one thread feeds a ring of stages
// by TMA and warpgroups multiply them by wgmma. TMA pads ragged edges and images, so the loop has no masks.
//
// Knobs: a block computes BLOCK_M x BLOCK_N, STAGES deep; CLUSTER_M blocks share their tile of B;
// GROUP_M is the height of a group in the tile order; with PINGPONG two warpgroups take tiles in turns, so that
// one multiplies while the other stores.
// From the solver: CONSUMERS warpgroups; WGMMA_TYPES and WGMMA_OPTIONS, which spell the instruction; PROMOTES, if
// each step's sums are added in f32 outside the tensor cores; STORE_COLUMNS that leave through shared memory
// at a time, or 0 to store from registers; STORES_BY_TMA; and for each tensor map, either
//   _UNIT, the elements in one step of its third axis, and _LINE, the values of k between two such steps, or
//   _PIXELS(batch, row, k), the coordinates of an im2col load.
#include "operands.cuh"
#include "early.cuh"
#include "hopper.cuh"
#include "tile_order.cuh"
#include "wgmma.cuh"

constexpr int BLOCK_K = 128 / sizeof(TypeA);     // the width of the swizzle
constexpr int TEAM = PINGPONG ? 1 : CONSUMERS;   // the warpgroups that share a tile
constexpr int STRIPS = BLOCK_M / 64 / TEAM;      // of 64 rows, for each warpgroup
constexpr int ROUNDING_BARRIER = 1, TURN_BARRIERS = 2;  // named barriers; 0 is __syncthreads
constexpr int CLUSTER_ROWS = ceil_div(M, BLOCK_M * CLUSTER_M), TILE_COLUMNS = ceil_div(N, BLOCK_N);
constexpr unsigned TILES = BATCH * CLUSTER_ROWS * TILE_COLUMNS;
#define ANY(...) || true
constexpr bool MAY_BE_EMPTY = SPLITS > K / BLOCK_K FOR_EACH_TAP_AXIS(ANY);
// 384 threads enter with 168 registers each, which is too few beside this many sums.
constexpr bool MOVES_REGISTERS = CONSUMERS == 2 && (1 + PROMOTES) * STRIPS * BLOCK_N / 2 > 96;

// Shared memory: the stages, two store buffers for each consumer warp, then the barriers.
constexpr int BOX_BYTES = 64 * 128, A_BYTES = BLOCK_M * 128, STAGE_BYTES = A_BYTES + BLOCK_N * 128;
constexpr int STORE_BYTES = 16 * STORE_COLUMNS * 2;
constexpr int STORE_BUFFERS = STAGES * STAGE_BYTES;
constexpr int FULL = STORE_BUFFERS + 4 * CONSUMERS * 2 * STORE_BYTES, EMPTY = FULL + 8 * STAGES;

// A place in the ring. It carries on from tile to tile, so the next tile loads during this one's epilogue.
struct Ring {
  unsigned stage = 0, phase = 0;
  INLINE void advance() {
    if (++stage == STAGES) stage = 0, phase ^= 1;
  }
  INLINE void skip(unsigned count) { phase ^= (stage + count) / STAGES & 1, stage = (stage + count) % STAGES; }
};

struct Corner { int batch, m, n; };

INLINE Corner corner_of(unsigned index) {
  const Tile tile = tile_at<CLUSTER_ROWS, TILE_COLUMNS, ceil_div(GROUP_M, CLUSTER_M)>(index);
  return {tile.batch, (tile.row * CLUSTER_M + int(blockIdx.x % CLUSTER_M)) * BLOCK_M, tile.column * BLOCK_N};
}

// The third axis of a map counts the batch and the taps. Off its end, a box is all zeros.
template <class Operand, int SHARERS, Index UNIT, Index LINE>
INLINE void load_tile(unsigned target, const TensorMap& map, unsigned full, int batch, int row, int k) {
  const int along = LINE >= K ? k : (Count)k % LINE;
  const Place line = Operand::at(batch, 0, k - along);
  tma_load<SHARERS>(target, map, full, Operand::K_MAJOR ? along : row, Operand::K_MAJOR ? row : along,
                    line.inside ? int((Count)line.offset / UNIT) : -1);
}

template <class Operand, int SHARERS> INLINE void load_box(unsigned target, const TensorMap& map, unsigned full, int batch, int row, int k) {
  if constexpr (same_type<Operand, OperandA>) {
#ifdef A_PIXELS
    tma_load<SHARERS>(target, map, full, A_PIXELS(batch, row, k));
#else
    load_tile<Operand, SHARERS, A_UNIT, A_LINE>(target, map, full, batch, row, k);
#endif
  } else {
#ifdef B_PIXELS
    tma_load<SHARERS>(target, map, full, B_PIXELS(batch, row, k));
#else
    load_tile<Operand, SHARERS, B_UNIT, B_LINE>(target, map, full, batch, row, k);
#endif
  }
}

// Loads this block's share of a slice, for all SHARERS blocks that need it.
template <class Operand, int ROWS, int SHARERS>
INLINE void load_slice(unsigned target, const TensorMap& map, unsigned full, int batch, int row, int k) {
  const int rank = blockIdx.x % SHARERS;
  if constexpr (Operand::K_MAJOR) {
    constexpr int SHARE = ROWS / SHARERS;
    load_box<Operand, SHARERS>(target + rank * SHARE * 128, map, full, batch, row + rank * SHARE, k);
  } else {
    constexpr int SHARE = BLOCK_K / SHARERS;
#pragma unroll
    for (int box = 0; box < ROWS / 64; box++)
      load_box<Operand, SHARERS>(target + box * BOX_BYTES + rank * SHARE * 128, map, full, batch, row + 64 * box, k + rank * SHARE);
  }
}

INLINE void produce(unsigned shared, const TensorMap& a, const TensorMap& b) {
  Ring ring;
  for (unsigned index = blockIdx.x / CLUSTER_M; index < TILES; index += gridDim.x / CLUSTER_M) {
    const Corner corner = corner_of(index);
    const Steps steps = steps_of(corner.batch, BLOCK_K);
#pragma unroll 1
    for (int step = steps.first; step < steps.end; step++, ring.advance()) {
      const unsigned stage = shared + ring.stage * STAGE_BYTES, full = shared + FULL + 8 * ring.stage;
      barrier_wait(shared + EMPTY + 8 * ring.stage, ring.phase ^ 1);
      barrier_expect(full, STAGE_BYTES);
      load_slice<OperandA, BLOCK_M, 1>(stage, a, full, corner.batch, corner.m, step * BLOCK_K);
      load_slice<OperandB, BLOCK_N, CLUSTER_M>(stage + A_BYTES, b, full, corner.batch, corner.n, step * BLOCK_K);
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

// wgmma reads its operands straight from shared memory, so FP16_ALT has to round them there.
INLINE void round_to_bf16(unsigned stage) {
#pragma unroll 2
  for (int offset = 16 * (threadIdx.x % (128 * TEAM)); offset < STAGE_BYTES; offset += 16 * 128 * TEAM) {
    uint4& words = *(uint4*)__cvta_shared_to_generic(stage + offset);
    words = {f16_pair_as_bf16(words.x), f16_pair_as_bf16(words.y), f16_pair_as_bf16(words.z), f16_pair_as_bf16(words.w)};
  }
  fence_for_tma();
  asm volatile("bar.sync %0, %1;" ::"n"(ROUNDING_BARRIER), "n"(128 * TEAM) : "memory");
}

using Sums = Sum[STRIPS][BLOCK_N / 2];

INLINE void start_step(Sums& sums, unsigned shared, Ring ring, int first_strip, bool accumulate) {
  const unsigned stage = shared + ring.stage * STAGE_BYTES;
  const auto a = matrix_descriptor<A_K_MAJOR>(stage + first_strip * BOX_BYTES), b = matrix_descriptor<B_K_MAJOR>(stage + A_BYTES);
  barrier_wait(shared + FULL + 8 * ring.stage, ring.phase);
  if constexpr (FP16_ALT) round_to_bf16(stage);
  wgmma_fence();
#pragma unroll
  for (int k = 0; k < 4; k++)
#pragma unroll
    for (int strip = 0; strip < STRIPS; strip++)  // descriptors count in 16 bytes
      wgmma(sums[strip], a + (strip * BOX_BYTES + k * (A_K_MAJOR ? 32 : 2048)) / 16,
            b + k * (B_K_MAJOR ? 32 : 2048) / 16, accumulate || k > 0);
  wgmma_commit();
}

// `when_issued` runs once the last step has been started.
template <class Hook> INLINE void multiply(Sums& sums, unsigned shared, Ring& ring, int first_strip, int step_count, Hook when_issued) {
  unsigned previous = 0;
#pragma unroll 1
  for (int step = 0; step < step_count; step++, ring.advance()) {
    start_step(sums, shared, ring, first_strip, step > 0);
    // Waiting for the previous step only keeps the tensor cores busy across the loop's turn.
    wgmma_wait<1>();
    if (step > 0) release(shared, previous);
    previous = ring.stage;
  }
  when_issued();
  wgmma_wait<0>();
  if (step_count > 0) release(shared, previous);
#pragma unroll
  for (int strip = 0; strip < STRIPS; strip++) pin(sums[strip]);
}

// The tensor cores keep about 14 bits of a sum of fp8 products. While one warpgroup adds, another multiplies.
INLINE void multiply_and_promote(Sums& sums, unsigned shared, Ring& ring, int first_strip, int step_count) {
  Sums parts;
#pragma unroll
  for (int i = 0; i < STRIPS * BLOCK_N / 2; i++) sums[i % STRIPS][i / STRIPS] = 0;
#pragma unroll 1
  for (int step = 0; step < step_count; step++, ring.advance()) {
    start_step(parts, shared, ring, first_strip, false);
    wgmma_wait<0>();
    release(shared, ring.stage);
#pragma unroll
    for (int strip = 0; strip < STRIPS; strip++) {
      pin(parts[strip]);
#pragma unroll
      for (int i = 0; i < BLOCK_N / 2; i++) sums[strip][i] += parts[strip][i];
    }
  }
}

// For rows that TMA cannot reach, such as one residue's pixels: each lane moves 16 bytes at a time.
template <int COLUMNS> INLINE void store_from_shared(unsigned buffer, const Tensors& tensors, Corner corner) {
#pragma unroll
  for (int chunk = threadIdx.x % 32, i = 0; i < COLUMNS / 16; i++, chunk += 32) {
    const Index m = corner.m + chunk / (COLUMNS / 8), n = corner.n + chunk % (COLUMNS / 8) * 8;
    const uint4 words = *(const uint4*)__cvta_shared_to_generic(buffer + swizzle<2 * COLUMNS>(16 * chunk));
    if (m < M && n < N && OUT_INSIDE(corner.batch, m, n)) *(uint4*)(tensors.out + OUT_OFFSET(corner.batch, m, n)) = words;
  }
}

// Stores a warp's 16 rows. Sums 2p and 2p + 1 are in row lane / 4 + 8 (p % 2), from column 8 (p / 2) + 2 (lane % 4).
template <int COLUMNS>
INLINE void store_rows(Sum (&sums)[BLOCK_N / 2], bool is_empty, const Tensors& tensors, const TensorMap& out, Corner corner,
                       unsigned buffers, unsigned& turn) {
  // A tile with no steps is zeros. Writing those into the sums would make ptxas serialise every wgmma.
  auto sum = [&](int i) { return is_empty ? Sum(0) : sums[i]; };
  const int lane = threadIdx.x % 32;
  auto row_of = [&](int p) { return corner.m + lane / 4 + p % 2 * 8; };
  auto column_of = [&](int p) { return corner.n + p / 2 * 8 + lane % 4 * 2; };
  if constexpr (COLUMNS == 0) {
#pragma unroll
    for (int p = 0; p < BLOCK_N / 4; p++) {
      const Sum pair[2] = {sum(2 * p), sum(2 * p + 1)};
      finish(pair, tensors, corner.batch, row_of(p), column_of(p));
    }
  } else {
    // Each warp has its own buffers and issues its own stores, so the epilogue needs no block-wide barrier.
#pragma unroll
    for (int piece = 0; piece < BLOCK_N; piece += COLUMNS, turn ^= 1) {
      const unsigned buffer = buffers + turn * STORE_BYTES;
      if (STORES_BY_TMA && lane == 0) tma_store_wait<1>();
      __syncwarp();
#pragma unroll
      for (int column = 0; column < COLUMNS; column += 16) {
        unsigned packed[4];
#pragma unroll
        for (int i = 0; i < 4; i++) {
          const int p = (piece + column) / 4 + i;
          Real pair[2] = {(Real)sum(2 * p), (Real)sum(2 * p + 1)};
          // The store clips what lies outside, but the chain's loads must stay inside.
          apply_chain(pair, tensors, corner.batch, M % (BLOCK_M * CLUSTER_M) ? min(row_of(p), int(M) - 1) : row_of(p),
                      N % BLOCK_N ? min(column_of(p), int(N) - 2) : column_of(p));
          packed[i] = narrow_pair<TypeOut>(pair[0], pair[1]);
        }
        store_matrices(buffer + swizzle<2 * COLUMNS>(2 * (lane % 16 * COLUMNS + column + lane / 16 * 8)), packed);
      }
      if constexpr (STORES_BY_TMA) fence_for_tma();
      __syncwarp();
      if constexpr (!STORES_BY_TMA) store_from_shared<COLUMNS>(buffer, tensors, {corner.batch, corner.m, corner.n + piece});
      else if (lane == 0) tma_store(out, buffer, corner.n + piece, corner.m, OUT_OFFSET(corner.batch, 0, 0) / OUT_UNIT);
    }
  }
}

INLINE int step_count_of(unsigned index) {
  const Steps steps = steps_of(corner_of(index).batch, BLOCK_K);
  return steps.end - steps.first;
}

INLINE void consume(unsigned shared, const Tensors& tensors, const TensorMap& out, int warp) {
  const int first_strip = warp / 4 % TEAM * STRIPS, player = warp / 4 / TEAM;
  const unsigned apart = gridDim.x / CLUSTER_M;
  Ring ring;
  unsigned turn = 0;
  Sums sums;
  for (unsigned index = blockIdx.x / CLUSTER_M + player * apart; index < TILES; index += (1 + PINGPONG) * apart) {
    const Corner corner = corner_of(index);
    const int step_count = step_count_of(index);
    // A barrier's parity tells only two rounds apart, so a player may not wait on the ring ahead of its turn.
    if (PINGPONG && index >= apart) {
      ring.skip(step_count_of(index - apart));
      asm volatile("bar.sync %0, 256;" ::"r"(TURN_BARRIERS + player) : "memory");
    }
    auto pass_the_turn = [&] {
      if (PINGPONG && index + apart < TILES) asm volatile("bar.arrive %0, 256;" ::"r"(TURN_BARRIERS + !player) : "memory");
    };
    if constexpr (PROMOTES) multiply_and_promote(sums, shared, ring, first_strip, step_count);
    else multiply(sums, shared, ring, first_strip, step_count, pass_the_turn);
    const bool is_empty = MAY_BE_EMPTY && step_count == 0;
#pragma unroll
    for (int strip = 0; strip < STRIPS; strip++)
      store_rows<STORE_COLUMNS>(sums[strip], is_empty, tensors, out,
                                {corner.batch, corner.m + 64 * (first_strip + strip) + warp % 4 * 16, corner.n},
                                shared + STORE_BUFFERS + warp * 2 * STORE_BYTES, turn);
  }
  if (STORES_BY_TMA && threadIdx.x % 32 == 0) tma_store_wait<0>();  // shared memory dies with the block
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

  if constexpr (SPLITS > 1) let_the_next_kernel_start();
  if (threadIdx.x == 0) {
    tma_prefetch_map(a);
    tma_prefetch_map(b);
    if (STORES_BY_TMA) tma_prefetch_map(out);
    for (int stage = 0; stage < STAGES; stage++) {
      barrier_init(shared + FULL + 8 * stage, 1);
      barrier_init(shared + EMPTY + 8 * stage, 4 * TEAM * CLUSTER_M);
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
