// Matmul and convolution on Hopper's tensor cores: persistent blocks, in which one thread feeds a ring of stages
// by TMA and warpgroups multiply them by wgmma. TMA pads ragged edges and images, so the loop has no masks.
//
// Knobs: a block computes BLOCK_M x BLOCK_N, STAGES deep; CLUSTER_M blocks share their tile of B, CLUSTER_N their
// tile of A, and CLUSTER_K split K; GROUP_M is the height of a group in the tile order; with PINGPONG two warpgroups
// take tiles in turns, so that one multiplies while the other stores.
// From the solver: CONSUMERS warpgroups; A_ROWS, the rows of a tile that are loaded (the others' sums are junk, and
// never stored); WGMMA_TYPES and WGMMA_OPTIONS, which spell the instruction; PROMOTES, if each step's sums are added
// in f32 outside the tensor cores; STORE_COLUMNS that leave through shared memory at a time, or 0 to store from
// registers; STORES_BY_TMA; STARTS_EARLY, while its operands are still being copied; and for each tensor map, either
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
constexpr int SHARERS = CLUSTER_M * CLUSTER_N, CLUSTER = SHARERS * CLUSTER_K;
constexpr int CLUSTER_ROWS = ceil_div(M, BLOCK_M * CLUSTER_M), CLUSTER_COLUMNS = ceil_div(N, BLOCK_N * CLUSTER_N);
constexpr unsigned TILES = BATCH * CLUSTER_ROWS * CLUSTER_COLUMNS;
constexpr int OWN_COLUMNS = BLOCK_N / CLUSTER_K;  // that this block finishes
using AlongM = Peers<CLUSTER_M, 1, CLUSTER>;
using AlongN = Peers<CLUSTER_N, CLUSTER_M, CLUSTER>;
using AlongK = Peers<CLUSTER_K, SHARERS, CLUSTER>;
#define ANY(...) || true
constexpr bool MAY_BE_EMPTY = SPLITS * CLUSTER_K > K / BLOCK_K FOR_EACH_TAP_AXIS(ANY);
// 384 threads enter with 168 registers each, which is too few beside this many sums.
constexpr bool MOVES_REGISTERS = CONSUMERS == 2 && (1 + PROMOTES) * STRIPS * BLOCK_N / 2 > 96;

// Shared memory: the stages, two store buffers and an inbox for each consumer warp, then the barriers.
constexpr int BOX_BYTES = 64 * 128, A_BYTES = A_ROWS * 128, STAGE_BYTES = A_BYTES + BLOCK_N * 128;
constexpr int STORE_BYTES = 16 * STORE_COLUMNS * 2;
constexpr int STORE_BUFFERS = STAGES * STAGE_BYTES;
constexpr int INBOXES = STORE_BUFFERS + 4 * CONSUMERS * 2 * STORE_BYTES, INBOX_BYTES = (CLUSTER_K > 1) * STRIPS * 16 * BLOCK_N * 4;
constexpr int FULL = INBOXES + 4 * CONSUMERS * INBOX_BYTES, EMPTY = FULL + 8 * STAGES, DELIVERED = EMPTY + 8 * STAGES;

// A place in the ring. It carries on from tile to tile, so the next tile loads during this one's epilogue.
struct Ring {
  unsigned stage = 0, phase = 0;
  INLINE void advance() {
    if (++stage == STAGES) stage = 0, phase ^= 1;
  }
  INLINE void skip(unsigned count) { phase ^= (stage + count) / STAGES & 1, stage = (stage + count) % STAGES; }
};

struct Corner { int batch, m, n; };

// A tile is computed from `start`, and stored from `own`.
struct Work { Corner start, own; };

// TMA takes longer to pad a row than to load one, so a tile at the edge steps back over its neighbour's rows.
template <Index SIZE, int TILE, int CLUSTERED, int GRAIN> INLINE int stepped_back(int start) {
  constexpr int LAST = ceil_div(SIZE, GRAIN) * GRAIN - TILE;
  return SIZE % (TILE * CLUSTERED) && LAST >= 0 ? min(start, LAST) : start;
}

INLINE Work work_of(unsigned index) {
  const Tile tile = tile_at<CLUSTER_ROWS, CLUSTER_COLUMNS, ceil_div(GROUP_M, CLUSTER_M)>(index);
  const int m = (tile.row * CLUSTER_M + AlongM::place()) * BLOCK_M, n = (tile.column * CLUSTER_N + AlongN::place()) * BLOCK_N;
  // In whole stores, and whole cache lines.
  constexpr int GRAIN_M = A_K_MAJOR ? 16 : 64, GRAIN_N = !B_K_MAJOR ? 64 : STORE_COLUMNS ? STORE_COLUMNS : 16;
  return {{tile.batch, stepped_back<M, BLOCK_M, CLUSTER_M, GRAIN_M>(m), stepped_back<N, BLOCK_N, CLUSTER_N, GRAIN_N>(n)}, {tile.batch, m, n}};
}

INLINE Steps own_steps(int batch) {
  const Steps all = steps_of(batch, BLOCK_K);
  const unsigned count = all.end - all.first, place = AlongK::place();
  return {all.first + Index(count * place / CLUSTER_K), all.first + Index(count * (place + 1) / CLUSTER_K)};
}

// The third axis of a map counts the batch and the taps. Off its end, a box is all zeros.
template <class Operand, class Sharers, Index UNIT, Index LINE>
INLINE void load_tile(unsigned target, const TensorMap& map, unsigned full, int batch, int row, int k) {
  const int along = LINE >= K ? k : (Count)k % LINE;
  const Place line = Operand::at(batch, 0, k - along);
  tma_load<Sharers>(target, map, full, Operand::K_MAJOR ? along : row, Operand::K_MAJOR ? row : along,
                    line.inside ? int((Count)line.offset / UNIT) : -1);
}

template <class Operand, class Sharers> INLINE void load_box(unsigned target, const TensorMap& map, unsigned full, int batch, int row, int k) {
  if constexpr (same_type<Operand, OperandA>) {
#ifdef A_PIXELS
    tma_load<Sharers>(target, map, full, A_PIXELS(batch, row, k));
#else
    load_tile<Operand, Sharers, A_UNIT, A_LINE>(target, map, full, batch, row, k);
#endif
  } else {
#ifdef B_PIXELS
    tma_load<Sharers>(target, map, full, B_PIXELS(batch, row, k));
#else
    load_tile<Operand, Sharers, B_UNIT, B_LINE>(target, map, full, batch, row, k);
#endif
  }
}

// Loads this block's share of a slice, for all the blocks that need it.
template <class Operand, int ROWS, class Sharers>
INLINE void load_slice(unsigned target, const TensorMap& map, unsigned full, int batch, int row, int k) {
  constexpr int SHARE = (Operand::K_MAJOR ? ROWS : BLOCK_K) / Sharers::COUNT;
  const int first = Sharers::place() * SHARE;
  if constexpr (Operand::K_MAJOR) {
    load_box<Operand, Sharers>(target + first * 128, map, full, batch, row + first, k);
  } else {
#pragma unroll
    for (int box = 0; box < ROWS / 64; box++)
      load_box<Operand, Sharers>(target + box * BOX_BYTES + first * 128, map, full, batch, row + 64 * box, k + first);
  }
}

INLINE void produce(unsigned shared, const TensorMap& a, const TensorMap& b) {
  Ring ring;
  for (unsigned index = blockIdx.x / CLUSTER; index < TILES; index += gridDim.x / CLUSTER) {
    const Corner corner = work_of(index).start;
    const Steps steps = own_steps(corner.batch);
#pragma unroll 1
    for (int step = steps.first; step < steps.end; step++, ring.advance()) {
      const unsigned stage = shared + ring.stage * STAGE_BYTES, full = shared + FULL + 8 * ring.stage;
      barrier_wait(shared + EMPTY + 8 * ring.stage, ring.phase ^ 1);
      barrier_expect(full, STAGE_BYTES);
      load_slice<OperandA, A_ROWS, AlongN>(stage, a, full, corner.batch, corner.m, step * BLOCK_K);
      load_slice<OperandB, BLOCK_N, AlongM>(stage + A_BYTES, b, full, corner.batch, corner.n, step * BLOCK_K);
    }
  }
  // The block must outlive its peers' last arrivals on these barriers.
  if constexpr (SHARERS > 1)
    for (int i = 0; i < STAGES; i++, ring.advance()) barrier_wait(shared + EMPTY + 8 * ring.stage, ring.phase ^ 1);
}

// A stage is free once every consumer warp of the sharing blocks has said so, because they all write into it.
INLINE void release(unsigned shared, unsigned stage) {
  const unsigned empty = shared + EMPTY + 8 * stage, lane = threadIdx.x % 32;
  if constexpr (SHARERS == 1) {
    if (lane == 0) barrier_arrive(empty);
  } else {
    if (lane < SHARERS) barrier_arrive_at(empty, Peers<SHARERS, 1, CLUSTER>::rank_of(lane));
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
INLINE void store_rows(Sum (&sums)[OWN_COLUMNS / 2], bool is_empty, const Tensors& tensors, const TensorMap& out, Corner corner,
                       int own_n, unsigned buffers, unsigned& turn) {
  // A tile with no steps is zeros. Writing those into the sums would make ptxas serialise every wgmma.
  auto sum = [&](int i) { return is_empty ? Sum(0) : sums[i]; };
  const int lane = threadIdx.x % 32;
  auto row_of = [&](int p) { return corner.m + lane / 4 + p % 2 * 8; };
  auto column_of = [&](int p) { return corner.n + p / 2 * 8 + lane % 4 * 2; };
  auto is_own = [&](int column) { return N % (BLOCK_N * CLUSTER_N) == 0 || corner.n + column >= own_n; };
  if constexpr (COLUMNS == 0) {
#pragma unroll
    for (int p = 0; p < OWN_COLUMNS / 4; p++) {
      const Sum pair[2] = {sum(2 * p), sum(2 * p + 1)};
      if (is_own(p / 4 * 16)) finish(pair, tensors, corner.batch, row_of(p), column_of(p));
    }
  } else {
    // Each warp has its own buffers and issues its own stores, so the epilogue needs no block-wide barrier.
#pragma unroll
    for (int piece = 0; piece < OWN_COLUMNS; piece += COLUMNS) {
      if (!is_own(piece)) continue;
      const unsigned buffer = buffers + turn * STORE_BYTES;
      turn ^= 1;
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
          apply_chain(pair, tensors, corner.batch, M % 16 ? min(row_of(p), int(M) - 1) : row_of(p),
                      N % (BLOCK_N * CLUSTER_N) ? min(column_of(p), int(N) - 2) : column_of(p));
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

// The blocks that split K each finish some of the tile's columns. A warp sends their sums to its twins in those
// blocks, and adds up what it is sent, in the order of the senders.
INLINE void exchange(Sum (&own)[STRIPS][OWN_COLUMNS / 2], Sums& sums, bool is_empty, unsigned inbox, unsigned delivered) {
  constexpr int SHARE = OWN_COLUMNS / 2;
  auto slot = [&](int sender, int strip, int i) { return inbox + ((sender * STRIPS + strip) * SHARE + i) * 128 + threadIdx.x % 32 * 16; };
#pragma unroll
  for (int strip = 0; strip < STRIPS; strip++)
#pragma unroll
    for (int i = 0; i < BLOCK_N / 2; i += 4) {
      unsigned words[4] = {};
      if (!is_empty) memcpy(words, &sums[strip][i], 16);
      send(slot(AlongK::place(), strip, i % SHARE), delivered, AlongK::rank_of(i / SHARE), words);
    }
  if (threadIdx.x % 32 == 0) barrier_expect(delivered, INBOX_BYTES);
  barrier_wait(delivered, 0);
#pragma unroll
  for (int strip = 0; strip < STRIPS; strip++)
#pragma unroll
    for (int i = 0; i < BLOCK_N / 2; i += 4) {
      const uint4 words = *(const uint4*)__cvta_shared_to_generic(slot(i / SHARE, strip, i % SHARE));
      Sum parts[4];
      memcpy(parts, &words, 16);
#pragma unroll
      for (int j = 0; j < 4; j++) own[strip][i % SHARE + j] = i < SHARE ? parts[j] : own[strip][i % SHARE + j] + parts[j];
    }
}

// The chain's inputs for a warp's 16 rows, so that they arrive during the multiplication.
INLINE void prefetch_rows(const Tensors& tensors, Corner corner) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int column = 0; column < OWN_COLUMNS; column += 32)
    prefetch_chain(tensors, corner.batch, min(Index(corner.m + lane % 16), M - 1), min(Index(corner.n + column + lane / 16 * 16), N - 1));
}

INLINE int step_count_of(unsigned index) {
  const Steps steps = own_steps(work_of(index).own.batch);
  return steps.end - steps.first;
}

INLINE void consume(unsigned shared, const Tensors& tensors, const TensorMap& out, int warp) {
  const int first_strip = warp / 4 % TEAM * STRIPS, player = warp / 4 / TEAM;
  const unsigned apart = gridDim.x / CLUSTER;
  Ring ring;
  unsigned turn = 0;
  Sums sums;
  for (unsigned index = blockIdx.x / CLUSTER + player * apart; index < TILES; index += (1 + PINGPONG) * apart) {
    const Work work = work_of(index);
    const Corner corner = work.start;
    auto rows_of = [&](int strip) {
      return Corner{corner.batch, corner.m + 64 * (first_strip + strip) + warp % 4 * 16, corner.n + AlongK::place() * OWN_COLUMNS};
    };
#pragma unroll
    for (int strip = 0; strip < STRIPS; strip++) prefetch_rows(tensors, rows_of(strip));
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
#if CLUSTER_K == 1
    Sums& own = sums;
#else
    if (rows_of(0).m >= M) break;
    Sum own[STRIPS][OWN_COLUMNS / 2];
    exchange(own, sums, is_empty, shared + INBOXES + warp * INBOX_BYTES, shared + DELIVERED + 8 * warp);
#endif
#pragma unroll
    for (int strip = 0; strip < STRIPS; strip++)
      if (M % (BLOCK_M * CLUSTER_M) == 0 || (rows_of(strip).m >= work.own.m && rows_of(strip).m < M))
        store_rows<STORE_COLUMNS>(own[strip], CLUSTER_K == 1 && is_empty, tensors, out, rows_of(strip), work.own.n,
                                  shared + STORE_BUFFERS + warp * 2 * STORE_BYTES, turn);
    if (CLUSTER_K > 1) break;  // an inbox serves once, so the grid has a cluster for each tile
  }
  if (STORES_BY_TMA && threadIdx.x % 32 == 0) tma_store_wait<0>();  // shared memory dies with the block
}

extern "C" __global__ void __launch_bounds__(128 * (CONSUMERS + 1), 1)
#if CLUSTER_M * CLUSTER_N * CLUSTER_K > 1
__cluster_dims__(CLUSTER, 1, 1)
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
      barrier_init(shared + EMPTY + 8 * stage, 4 * TEAM * SHARERS);
    }
    for (int each = 0; each < 4 * CONSUMERS * (CLUSTER_K > 1); each++) barrier_init(shared + DELIVERED + 8 * each, 1);
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  __syncthreads();
  // The fence above is all that the peers need, and one in the barrier would only delay the first load.
  if constexpr (CLUSTER > 1) asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
  if (CLUSTER > 1 && (SHARERS > 1 || warp > 0)) asm volatile("barrier.cluster.wait.aligned;" ::: "memory");

  if constexpr (STARTS_EARLY) wait_for_the_last_kernel();
  if (warp < 4) {
    if constexpr (MOVES_REGISTERS) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (threadIdx.x == 0) produce(shared, a, b);
  } else {
    if constexpr (MOVES_REGISTERS) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    consume(shared, tensors, out, warp - 4);
  }
}
