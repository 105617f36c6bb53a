// Matmul of f16 or bf16 by weights of 4 or 8 bits, on Hopper's tensor cores. The weights stay narrow until they are in
// registers. Only wgmma's first operand can come from there, so the operands are swapped: 64 columns of B are the
// instruction's rows, and BLOCK_M rows of A (the tokens) are its columns. That also suits a small M.
//
// Knobs:
//   BLOCK_M, BLOCK_N  the tile that a block computes
//   CONSUMERS         the warpgroups that share the tile's columns, and its steps if there are two for each 64 columns
//   STAGES            the depth of the pipeline, in steps of 128 along K
//   CLUSTER_K         the blocks of a cluster that split K, and reduce through distributed shared memory (DSMEM)
// The solver also defines:
//   Operand           the 16-bit type that the tensor cores multiply, and WGMMA_TYPES, as PTX spells it
//   B_BITS            4 or 8
//   PREPACKED         whether pack_fragments.cu has packed B. Otherwise TMA loads B as it lies
//   TWO_TO_A_BYTE     whether B arrives packed, and B_ALONG_K whether its bytes are contiguous along K or along N
//   STREAMS_B         whether B is large and read only once
//   GROUP_K           how much of a step shares one scale and one zero point
//   LOADS_ZEROS       whether the zero points are a tensor. Otherwise they are FIXED_ZERO
//   FOLDS_ZEROS, FUSES_SCALES, PARAMETERS  see quantised_weights.cuh
//   SHARED_BYTES, CONSUMER_REGISTERS  the block's shared memory, and the registers of each consumer thread
#include "dependent_launch.cuh"
#include "quantised_epilogue.cuh"
#include "quantised_producer.cuh"
#include "wgmma_instruction.cuh"

#define ACC(i) "+f"(acc[i])

INLINE void wgmma(float (&acc)[BLOCK_M / 2], unsigned (&weights)[4], unsigned long long tokens, int accumulate) {
  WGMMA_FROM_REGISTERS(BLOCK_M, WGMMA_TYPES, ", 1, 1, 0", weights, tokens, accumulate);
}

INLINE void release(unsigned shared, unsigned stage) {
  if (threadIdx.x % 32 == 0) mbarrier_arrive(shared + EMPTY_BARRIERS + 8 * stage);
}

// A batch's registers are busy until it has been waited for. With one batch to a step, the next step would overwrite them.
constexpr int BATCH_SLICES = 2;
static_assert(SLICES >= 2 * BATCH_SLICES, "consecutive batches must use different registers");

// The main loop over a team's steps of one tile. One batch of wgmmas stays in flight while the next one's weights are dequantised.
INLINE void multiply(Accumulators& acc, unsigned shared, Ring& ring, int team, int first_strip, int steps) {
  unsigned previous = 0;
#pragma unroll 1
  for (int step = 0; step < steps; step++, previous = ring.stage, ring.advance(TEAMS)) {
    const unsigned stage = shared + ring.stage * STAGE_BYTES, strips = stage + 2 * A_BOX_BYTES + first_strip * STRIP_BYTES;
    const unsigned parameters = shared + PARAMETER_BUFFERS + ring.stage * GROUPS * GROUP_BYTES + first_strip * 64 * sizeof(Operand);
    const auto tokens = matrix_descriptor<true>(stage);
    mbarrier_wait(shared + FULL_BARRIERS + 8 * ring.stage, ring.phase);
    if constexpr (FP16_ALT) round_shared_to_bf16<2 * A_BOX_BYTES, TEAM_THREADS>(stage, thread_in_team(), 2 + team);
    StripReader readers[OWN_STRIPS];
    Dequantiser dequantisers[OWN_STRIPS];
#pragma unroll
    for (int first = 0; first < SLICES; first += BATCH_SLICES) {
      unsigned weights[BATCH_SLICES][OWN_STRIPS][4];
#pragma unroll
      for (int slice = first; slice < first + BATCH_SLICES; slice++)
#pragma unroll
        for (int strip = 0; strip < OWN_STRIPS; strip++) {
          unsigned(&fragment)[4] = weights[slice - first][strip];
          if (16 * slice % GROUP_K == 0) dequantisers[strip].load(parameters + 16 * slice / GROUP_K * GROUP_BYTES + strip * 64 * sizeof(Operand));
          readers[strip].read(fragment, strips + strip * STRIP_BYTES, slice);
#pragma unroll
          for (int i = 0; i < 4; i++) {
            fragment[i] = dequantisers[strip](fragment[i], i % 2);
            asm volatile("" : "+r"(fragment[i])::"memory");  // the registers must be written before the fence
          }
        }
      wgmma_fence();
#pragma unroll
      for (int slice = first; slice < first + BATCH_SLICES; slice++)
#pragma unroll
        for (int strip = 0; strip < OWN_STRIPS; strip++)  // a descriptor counts in units of 16 bytes
          wgmma(acc[strip], weights[slice - first][strip], tokens + (slice / 4 * A_BOX_BYTES + slice % 4 * 32) / 16, step > 0 || slice > 0);
      wgmma_commit();
      wgmma_wait<1>();
      if (first == 0 && step > 0) release(shared, previous);
    }
  }
  wgmma_wait<0>();
  release(shared, previous);
#pragma unroll
  for (int i = 0; i < OWN_STRIPS * BLOCK_M / 2; i++) asm volatile("" : "+f"(acc[i % OWN_STRIPS][i / OWN_STRIPS])::"memory");
}

INLINE void consume(unsigned shared, const Tensors& tensors, int consumer) {
  const int team = TEAMS > 1 ? consumer / STRIPS : 0, first_strip = consumer * OWN_STRIPS - team * STRIPS;
  Ring ring = {unsigned(team)};
  int skipped = team;  // how many of the next tile's steps come before this team's first
  Accumulators acc;
  for_each_tile(tensors, [&](const Tile& tile) {
    if (threadIdx.x - 128 < BLOCK_N / 8) prefetch_epilogue_inputs(tensors, tile.batch, tile.m, min(tile.n + 8 * Index(threadIdx.x - 128), N - 1));
    const int steps = unsigned(tile.steps - skipped + TEAMS - 1) / TEAMS;
    multiply(acc, shared, ring, team, first_strip, steps);
    if constexpr (TEAMS == 1) {
      store_tile(acc, shared, tensors, tile, first_strip);
    } else {
      skipped += TEAMS * steps - tile.steps;
      Accumulators sums;
      join_teams(sums, acc, shared, team);
      if (team == 0) store_tile(sums, shared, tensors, tile, first_strip);
      else if (CLUSTER_K > 1) wait_for_cluster();
    }
  });
}

extern "C" __global__ void __launch_bounds__(128 * (CONSUMERS + 1), 1)
#if CLUSTER_K > 1
__cluster_dims__(CLUSTER_K, 1, 1)
#endif
matmul_quantised(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, const Tensors tensors,
                 bool starts_early) {
  extern __shared__ __align__(1024) char shared_memory[];  // the swizzle repeats every 1024 bytes
  const unsigned shared = __cvta_generic_to_shared(shared_memory);
  // The shuffle tells the compiler that the value is the same across the warp.
  const int warp = __shfl_sync(0xffffffff, threadIdx.x / 32, 0);

  pdl_launch_dependents();
  if (warp == 1 && is_elected()) {
    tma_prefetch_map(a);
    if (!PREPACKED) tma_prefetch_map(b);
  }
  if (warp == 0 && is_elected()) {
    for (int stage = 0; stage < STAGES; stage++) {
      mbarrier_init(shared + FULL_BARRIERS + 8 * stage, 1 + (PARAMETERS ? GROUPS : 0));
      mbarrier_init(shared + EMPTY_BARRIERS + 8 * stage, TEAM_THREADS / 32);
    }
    if (CLUSTER_K > 1) mbarrier_init(shared + REDUCTION_BARRIER, 1);
    fence_mbarrier_init();
  }
  __syncthreads();
  if (starts_early) {
    if (warp == 0) prefetch_first_stages(tensors, b);
    pdl_wait();
  }

  if (warp < 4) {
    if constexpr (CONSUMERS > 1) asm volatile("setmaxnreg.dec.sync.aligned.u32 56;");
    if (warp == 0) load_operands(shared, tensors, a, b);
    else if constexpr (PARAMETERS > 0) load_parameters(shared, tensors, warp - 1);
    if constexpr (CLUSTER_K > 1) wait_for_cluster();
  } else {
    if constexpr (CONSUMERS > 1) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(CONSUMER_REGISTERS));
    consume(shared, tensors, warp / 4 - 1);
  }
}
