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
#include "early.cuh"
#include "wgmma.cuh"
#include "wgmma_loads.cuh"
#include "wgmma_stores.cuh"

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
    prefetch_chain(tensors, corner.batch, rows_of(0).m, min(Index(rows_of(0).n + threadIdx.x % 32 * OWN_COLUMNS / 32), N - 1));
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
