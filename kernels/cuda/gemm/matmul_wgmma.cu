// Matmul and convolution on Hopper's tensor cores, with persistent, warp-specialised blocks. One producer thread fills
// a pipeline of shared-memory stages by TMA, and the consumer warpgroups multiply each stage by wgmma. TMA fills
// whatever lies outside a tensor with zeros, so ragged edges and padded images need no masks.
//
// Knobs:
//   BLOCK_M, BLOCK_N  the tile that a block computes; the operands are swapped unless BLOCK_M is a multiple of 64
//   STAGES            the depth of the pipeline
//   CLUSTER_M         the blocks of a cluster that receive one tile of B by multicast
//   CLUSTER_N         the blocks of a cluster that receive one tile of A by multicast
//   CLUSTER_K         the blocks of a cluster that split K, and reduce through distributed shared memory (DSMEM)
//   GROUP_M           the height of a group in the tile order
//   PINGPONG          two consumers take alternate tiles, so that one multiplies while the other runs its epilogue
//   STREAM_K          the blocks share out the steps of the last wave's tiles, in at most MOST_SHARES for each tile
//   STAGED            an 8-bit, 32-bit or unaligned output goes through shared memory too, which STORE_COLUMNS then says
// The solver also defines the shared-memory layout (see wgmma_layout.cuh), the tensor maps' coordinates (see
// wgmma_producer.cuh), and:
//   CONSUMERS         the number of consumer warpgroups
//   A_ROWS            the rows of A's tile that a stage holds; those that are not loaded accumulate garbage, never stored
//   TRIMS_A           whether a call with fewer rows than that loads only its own
//   MANY_WAVES        whether there are more tiles than SMs
//   WGMMA_N           the instruction's width
//   WGMMA_TYPES       the instruction's depth and types, as PTX spells them
//   WGMMA_OPTIONS     the instruction's scale and transpose operands
//   PROMOTES          whether each step's result is promoted, that is, added in f32 outside the tensor cores
//   STORE_COLUMNS     the columns that the epilogue stages in shared memory at a time, or 0 to store from registers
//   STORES_BY_TMA     whether TMA stores the staged columns; otherwise each thread stores STORE_WIDTH bytes at a time
//   DEPENDENT_LAUNCH  whether the kernel may start, by programmatic dependent launch, while the one before it is running
//   EARLY_STAGES      how many stages of B it may then load
//   STREAMS_B         whether B is large and read only once, as weights are in decoding
//   STREAMS_OUT       whether the output is too large to stay in L2
#include "dependent_launch.cuh"
#include "wgmma.cuh"
#include "wgmma_producer.cuh"
#include "wgmma_reduction.cuh"
#include "wgmma_epilogue.cuh"

// Tells the producers that this warp has finished with a stage. A multicast writes into every block of its group, so
// each of their producers has to hear from the consumer warps of all those blocks.
INLINE void release(unsigned shared, unsigned stage) {
  const unsigned empty = shared + EMPTY_BARRIERS + 8 * stage, lane = threadIdx.x % 32;
  if constexpr (MULTICAST_SIZE == 1) {
    if (lane == 0) mbarrier_arrive(empty);
  } else {
    if (lane < MULTICAST_SIZE) mbarrier_arrive_remote(empty, Peers<MULTICAST_SIZE, 1, CLUSTER_SIZE>::rank_of(lane));
  }
}

// Waits for a stage to fill, and issues its wgmma instructions. A stage holds four instructions' worth of K.
INLINE void start_step(Accumulators& acc, unsigned shared, PipelineState pipeline, int first_strip, bool accumulate) {
  const unsigned stage = shared + STAGE_BUFFERS + pipeline.stage * STAGE_BYTES;
  constexpr bool LEFT_K_MAJOR = SWAPS ? B_K_MAJOR : A_K_MAJOR, RIGHT_K_MAJOR = SWAPS ? A_K_MAJOR : B_K_MAJOR;
  const auto left = matrix_descriptor<LEFT_K_MAJOR>(stage + SWAPS * A_BYTES + first_strip * BOX_BYTES);
  const auto right = matrix_descriptor<RIGHT_K_MAJOR>(stage + !SWAPS * A_BYTES);
  mbarrier_wait(shared + FULL_BARRIERS + 8 * pipeline.stage, pipeline.phase);
  constexpr int THREADS = 128 * CONSUMERS_PER_TILE;
  if constexpr (FP16_ALT) round_shared_to_bf16<STAGE_BYTES, THREADS>(stage, threadIdx.x % THREADS, ROUNDING_BARRIER);
  wgmma_fence();
#pragma unroll
  for (int k = 0; k < 4; k++)
#pragma unroll
    for (int strip = 0; strip < STRIPS; strip++)  // a descriptor counts in units of 16 bytes
      wgmma(acc[strip], left + (strip * BOX_BYTES + k * (LEFT_K_MAJOR ? 32 : 2048)) / 16,
            right + k * (RIGHT_K_MAJOR ? 32 : 2048) / 16, accumulate || k > 0);
  wgmma_commit();
}

// The main loop of one tile. `when_issued` is called once the last step has been issued, before it has finished.
template <class Hook>
INLINE void multiply(Accumulators& acc, unsigned shared, PipelineState& pipeline, int first_strip, int step_count,
                     Epilogue<>& epilogue, Hook when_issued) {
  unsigned previous = 0;
#pragma unroll 1
  for (int step = 0; step < step_count; step++, pipeline.advance()) {
    start_step(acc, shared, pipeline, first_strip, step > 0);
    // Only the previous step is waited for. This one stays in flight, so the tensor cores do not idle between steps.
    wgmma_wait<1>();
    if (step > 0) release(shared, previous);
    previous = pipeline.stage;
    epilogue.after_step(step);
  }
  when_issued();
  wgmma_wait<0>();
  if (step_count > 0) release(shared, previous);
#pragma unroll
  for (int strip = 0; strip < STRIPS; strip++) fence_accumulators(acc[strip]);
}

INLINE void clear(Accumulators& acc) {
#pragma unroll
  for (int i = 0; i < STRIPS * WGMMA_N / 2; i++) acc[i % STRIPS][i / STRIPS] = 0;
}

// The main loop for fp8. The tensor cores keep only about 14 bits when they accumulate fp8 products, so each step's
// result is added to separate f32 accumulators. Another consumer can use the tensor cores meanwhile.
INLINE void multiply_and_promote(Accumulators& acc, unsigned shared, PipelineState& pipeline, int first_strip, int step_count) {
  Accumulators partial;
  clear(acc);
#pragma unroll 1
  for (int step = 0; step < step_count; step++, pipeline.advance()) {
    start_step(partial, shared, pipeline, first_strip, false);
    wgmma_wait<0>();
    release(shared, pipeline.stage);
#pragma unroll
    for (int strip = 0; strip < STRIPS; strip++) {
      fence_accumulators(partial[strip]);
#pragma unroll
      for (int i = 0; i < WGMMA_N / 2; i++) acc[strip][i] += partial[strip][i];
    }
  }
}

INLINE void consume(unsigned shared, const Tensors& tensors, const TensorMap& out, PartialSums* workspace, int warp) {
  const int first_strip = warp / 4 % CONSUMERS_PER_TILE * STRIPS, consumer = warp / 4 / CONSUMERS_PER_TILE;
  const Schedule schedule(tensors);
  const unsigned clusters = schedule.clusters;
  PipelineState pipeline;
  Epilogue<> epilogue(shared, tensors, out, first_strip, warp);
  Accumulators acc;
  for (unsigned job = schedule.cluster + consumer * clusters; job < schedule.end; job += (1 + PINGPONG) * clusters) {
    const Work work = schedule.work_of(job, tensors);
    const Origin corner = Strip(work, first_strip, warp).corner;
    prefetch_epilogue_inputs(tensors, corner.batch, corner.m,
                             min(Index(corner.n + threadIdx.x % 32 * (SWAPS ? 64 * STRIPS : OWN_COLUMNS) / 32), N - 1));
    const int step_count = count_of(work.steps);
    // An mbarrier's parity distinguishes only two consecutive phases. A ping-pong consumer that waited on a stage too
    // early could mistake an older phase for its own, so it first waits for the other consumer to issue its last step.
    if (PINGPONG && job >= clusters) {
      pipeline.skip(count_of(schedule.work_of(job - clusters, tensors).steps));
      asm volatile("bar.sync %0, 256;" ::"r"(PINGPONG_BARRIERS + consumer) : "memory");
    }
    auto start_other_consumer = [&] {
      if (PINGPONG && job + clusters < schedule.end) asm volatile("bar.arrive %0, 256;" ::"r"(PINGPONG_BARRIERS + !consumer) : "memory");
    };
    if constexpr (STREAM_K) clear(acc);  // or ptxas would keep the last job's values beside their sums, and spill
    if constexpr (PROMOTES) multiply_and_promote(acc, shared, pipeline, first_strip, step_count);
    else multiply(acc, shared, pipeline, first_strip, step_count, epilogue, start_other_consumer);
    epilogue.after_main_loop();
    if constexpr (STREAM_K) {
      if (work.steps.end < Schedule::STEPS) {
        leave_partial_sums(acc, slot_of(workspace, 0, warp));
        continue;
      }
      if (work.steps.first > 0) add_partial_sums(acc, workspace, schedule, work.steps.first, warp);
    }
    const bool is_empty = MAY_BE_EMPTY && step_count == 0;
#if CLUSTER_K == 1
    epilogue.store(acc, is_empty, work, job + clusters < schedule.whole_tiles);
#else
    if (!SWAPS && corner.m >= ACTUAL_M(tensors)) break;
    OwnAccumulators own[STRIPS];
    reduce_across_cluster(own, acc, is_empty, shared + DSMEM_BUFFERS + warp * DSMEM_BUFFER_BYTES, shared + DSMEM_BARRIERS + 8 * warp);
    epilogue.store(own, false, work, false);
    break;  // the DSMEM buffers are not reused, so the grid has one cluster for each tile
#endif
  }
  if (STORES_BY_TMA && threadIdx.x % 32 == 0) tma_store_wait<0>();  // TMA must finish reading before the block exits
}

extern "C" __global__ void __launch_bounds__(128 * (CONSUMERS + 1), 1)
#if CLUSTER_M * CLUSTER_N * CLUSTER_K > 1
__cluster_dims__(CLUSTER_SIZE, 1, 1)
#endif
matmul_wgmma(const __grid_constant__ TensorMap a, const __grid_constant__ MapsOfB b, const __grid_constant__ TensorMap out,
             const Tensors tensors, PartialSums* workspace, bool b_is_ready) {
  extern __shared__ __align__(1024) char shared_memory[];  // the swizzle repeats every 1024 bytes
  const unsigned shared = __cvta_generic_to_shared(shared_memory);
  // The shuffle tells the compiler that the value is the same across the warp.
  const int warp = __shfl_sync(0xffffffff, threadIdx.x / 32, 0);

  if constexpr (SPLITS > 1 || DEPENDENT_LAUNCH) pdl_launch_dependents();
  const Producer producer = {shared, a, b, tensors};
  if (warp == 0 && is_elected()) producer.start(b_is_ready);
  if (warp == 4 && is_elected()) {
    for (int stage = 0; stage < STAGES; stage++) {
      if (stage > 0) mbarrier_init(shared + FULL_BARRIERS + 8 * stage, 1);
      mbarrier_init(shared + EMPTY_BARRIERS + 8 * stage, 4 * CONSUMERS_PER_TILE * MULTICAST_SIZE);
    }
    for (int each = 0; each < 4 * CONSUMERS * (CLUSTER_K > 1); each++) mbarrier_init(shared + DSMEM_BARRIERS + 8 * each, 1);
    fence_mbarrier_init();
  }
  __syncthreads();
  // The fences above already make the mbarriers visible to the cluster, so this arrival can be relaxed. A release here
  // would only delay the next loads. Without multicast, the producer's warp signals no other block, and need not wait.
  if constexpr (CLUSTER_SIZE > 1) asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
  if (CLUSTER_SIZE > 1 && (MULTICAST_SIZE > 1 || warp > 0)) asm volatile("barrier.cluster.wait.aligned;" ::: "memory");

  if (warp < 4) {
    if constexpr (REALLOCATES_REGISTERS) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (warp == 0 && is_elected()) producer.run(b_is_ready);
  } else {
    if constexpr (REALLOCATES_REGISTERS) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    if (STORES_BY_TMA && warp == 4 && is_elected()) tma_prefetch_map(out);
    if constexpr (DEPENDENT_LAUNCH) pdl_wait();
    consume(shared, tensors, out, workspace, warp - 4);
  }
}
