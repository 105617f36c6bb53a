// Fused attention on Hopper's tensor cores, with persistent, warp-specialised blocks. Producer threads load Q, K and V
// by TMA. Each consumer warpgroup has 64 queries, and keeps their scores and output in registers.
//
// In each step a consumer issues Q K^T for the next keys and P V for the previous ones. The steps run on from one tile
// of queries into the next, so a tile's first product and its epilogue leave no gap on the tensor cores.
//
// Knobs:
//   BLOCK_M, BLOCK_N  the queries of a block, and the keys of a step
//   STAGES            the tiles of K, and of V, that shared memory holds
//   OVERLAP           a warpgroup's softmax runs while its own P V does, which takes registers for both S and P
//   PINGPONG          warpgroups issue their products in turn, so that one's softmax runs under another's products
//   Q_IN_REGISTERS    Q is read from shared memory once for a tile, and not in every step
//   LAZY_RESCALE      the output is rescaled only when a row's maximum has grown by much
//   CLUSTER           the blocks that receive K and V by multicast
// The solver also defines:
//   CLUSTERS          the clusters in the grid
//   SECTION_HEADS     the heads in a section of the tile order
//   QUERY_STAGES      the tiles of Q that shared memory holds
//   STORE_BOXES       the boxes of 64 columns in which a warp stages its output for TMA, or 0 to store from registers
//   VALUE_COLUMNS     VALUE_DIM, rounded up to a width that wgmma has
//   WGMMA_TYPES       the instruction's depth and types, as PTX spells them
#include "dependent_launch.cuh"
#include "hopper_producer.cuh"
#include "hopper_products.cuh"
#include "scores.cuh"

using Softmax = OnlineSoftmax<HAS_BIAS, LAZY_RESCALE>;

constexpr int TURN_BARRIERS = 1;  // named barriers; __syncthreads uses number 0

struct Consumer {
  const unsigned shared;
  const int strip;
  const Tensors& tensors;
  const TensorMap& out;
  QueryRing queries;
  KeyRing keys;
  ValueRing values;
  QueryFragments fragments;
  Scores scores;
  Weights weights;
  Output output;
  Softmax softmax;
  float rescale_by[2];

  INLINE int first_row(const Work& work) const { return work.query + 64 * strip + threadIdx.x / 32 % 4 * 16; }

  INLINE void take_turn() const {
    if constexpr (PINGPONG) asm volatile("bar.sync %0, 256;" ::"r"(TURN_BARRIERS + strip) : "memory");
  }
  INLINE void pass_turn() const {
    if constexpr (PINGPONG) asm volatile("bar.arrive %0, 256;" ::"r"(TURN_BARRIERS + (strip + 1) % CONSUMERS) : "memory");
  }

  // A multicast writes into both blocks of the cluster, so both producers must hear from every warp.
  template <class TileRing> INLINE void release(TileRing& ring) const {
    const unsigned lane = threadIdx.x % 32;
    if (CLUSTER == 1 && lane == 0) mbarrier_arrive(ring.empty(shared));
    if (CLUSTER > 1 && lane < CLUSTER) mbarrier_arrive_remote(ring.empty(shared), lane);
    ring.advance();
  }
  INLINE void release_queries() {
    __syncwarp();
    if (threadIdx.x % 32 == 0) mbarrier_arrive(queries.empty(shared));
    queries.advance(CONSUMERS);
  }

  INLINE void await_queries() {
    mbarrier_wait(queries.full(shared), queries.phase);
    if constexpr (Q_IN_REGISTERS) load_query_fragments(fragments, queries.buffer(shared));
  }

  INLINE void start_scores() {
    mbarrier_wait(keys.full(shared), keys.phase);
    take_turn();
    issue_scores(scores, fragments, queries.buffer(shared), keys.buffer(shared));
  }

  // Turns a step's finished scores into weights, which are still in f32.
  INLINE void weigh(const Work& work, int step) {
    fence_registers(scores);
    release(keys);
    if (step == (Q_IN_REGISTERS ? 0 : work.steps - 1)) release_queries();
    adjust_scores(scores, tensors.bias, work.batch, work.head, first_row(work), work.key + step * BLOCK_N, work.length);
    softmax.update(scores, SCALE, rescale_by);
    fence_registers(scores);
  }

  INLINE void start_output(bool is_first) {
    if (!LAZY_RESCALE || __any_sync(0xffffffff, !is_first && (rescale_by[0] != 1 || rescale_by[1] != 1))) scale_rows(output, rescale_by);
    fence_registers(output);
    mbarrier_wait(values.full(shared), values.phase);
    issue_output(output, weights, values.buffer(shared), is_first);
  }

  INLINE void finish_output() {
    wgmma_wait<0>();
    fence_registers(output);
    release(values);
  }

  // Computes the weights of `step`, and adds the previous weights' product to the output. `with_output` is called when
  // that has finished.
  template <class Hook> INLINE void advance(const Work& work, int step, bool previous_is_first, Hook with_output) {
    if constexpr (OVERLAP) {
      start_scores();
      start_output(previous_is_first);
      pass_turn();
      wgmma_wait<1>();
      weigh(work, step);
      // This returns at once. Its branch keeps ptxas from moving the wait for P V ahead of the softmax.
      mbarrier_wait(values.full(shared), values.phase);
      finish_output();
      with_output();
    } else {
      start_output(previous_is_first);
      finish_output();
      with_output();
      score_alone(work, step);
    }
    pack_weights<TypeIn>(weights, scores);
  }

  INLINE void score_alone(const Work& work, int step) {
    start_scores();
    pass_turn();
    wgmma_wait<0>();
    weigh(work, step);
  }

  // Each warp has its own buffers and issues its own stores, so the epilogue needs no barrier.
  INLINE void store(const Work& work, const Softmax& finished) {
    float factors[2];
    finished.normalisers(factors);
    const int top = first_row(work);
#if STORE_BOXES == 0
#pragma unroll
    for (int i = 0; i < VALUE_DIM / 2; i++) {
      const int row = top + lane_row() + 8 * row_half(i), column = lane_column() + column_step(i);
      if (row < QUERIES) narrow_into(tensors.out[OUT_OFFSET(work.batch, work.head, row, column)], output[i] * factors[row_half(i)]);
    }
#else
    const int lane = threadIdx.x % 32;
    const unsigned buffers = shared + STORE_BUFFERS + (threadIdx.x / 32 - 4) * STORE_BOXES * STORE_BOX_BYTES;
#pragma unroll
    for (int box = 0; box < VALUE_BOXES; box++) {
      const unsigned buffer = buffers + box % STORE_BOXES * STORE_BOX_BYTES;
      if (box % STORE_BOXES == 0) {
        if (lane == 0) tma_store_wait<0>();
        __syncwarp();
      }
#pragma unroll
      for (int column = 64 * box; column < smaller(64 * box + 64, VALUE_COLUMNS); column += 16) {
        unsigned packed[4];
#pragma unroll
        for (int i = 0; i < 4; i++)
          packed[i] = narrow_pair<TypeOut>(output[column / 2 + 2 * i] * factors[i % 2], output[column / 2 + 2 * i + 1] * factors[i % 2]);
        stmatrix(buffer + swizzle<128>(lane % 16 * 128 + column % 64 * 2 + lane / 16 * 16), packed);
      }
      fence_proxy_async();
      __syncwarp();
      if (lane == 0) tma_store(out, buffer, int4{64 * box, top, work.head, work.batch});
    }
#endif
  }

  INLINE void run() {
    queries.stage = strip;
    if (strip == CONSUMERS - 1) pass_turn();
    Work work = work_of(tile_of_round(0), tensors);
    await_queries();
    score_alone(work, 0);
    pack_weights<TypeIn>(weights, scores);
#pragma unroll 1
    for (unsigned round = 1;; round++) {
#pragma unroll 1
      for (int step = 1; step < work.steps; step++) advance(work, step, step == 1, [] {});
      if (tile_of_round(round) >= TILES(tensors)) break;
      const Work next = work_of(tile_of_round(round), tensors);
      const Softmax finished = softmax;
      softmax = {};
      await_queries();
      advance(next, 0, work.steps == 1, [&] { store(work, finished); });
      work = next;
    }
    start_output(work.steps == 1);
    finish_output();
    store(work, softmax);
    if (STORE_BOXES > 0 && threadIdx.x % 32 == 0) tma_store_wait<0>();  // TMA must finish reading before the block exits
  }
};

extern "C" __global__ void __launch_bounds__(128 * (CONSUMERS + 1), 1)
#if CLUSTER > 1
__cluster_dims__(CLUSTER, 1, 1)
#endif
attention_wgmma(const __grid_constant__ TensorMap q, const __grid_constant__ TensorMap k, const __grid_constant__ TensorMap v,
                const __grid_constant__ TensorMap out, const __grid_constant__ Tensors tensors) {
  extern __shared__ __align__(1024) char shared_memory[];  // the swizzle repeats every 1024 bytes
  const unsigned shared = __cvta_generic_to_shared(shared_memory);
  // The shuffle tells the compiler that the value is the same across the warp.
  const int warp = __shfl_sync(0xffffffff, threadIdx.x / 32, 0);
  const bool leads_warp = threadIdx.x % 32 == 0;
  if (SIZE_VARIES && tile_of_round(0) >= TILES(tensors)) return;

  if (leads_warp && warp < 4) {
    if (warp == 0) tma_prefetch_map(q), QueryRing::initialise(shared, 4);
    if (warp == 1) tma_prefetch_map(k), KeyRing::initialise(shared, 4 * CONSUMERS * CLUSTER);
    if (warp == 2) tma_prefetch_map(v), ValueRing::initialise(shared, 4 * CONSUMERS * CLUSTER);
    if (warp == 3 && STORE_BOXES > 0) tma_prefetch_map(out);
    fence_mbarrier_init();
  }
  if constexpr (CLUSTER > 1) cluster_sync();
  else __syncthreads();
  pdl_wait();
  pdl_launch_dependents();

  // The consumers take nearly all the registers that the block started with.
  if (warp < 4) {
    if constexpr (CONSUMERS > 1) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(CONSUMERS == 2 ? 24 : 32));
    if (leads_warp && warp == 0) produce_queries(shared, q, tensors);
    if (leads_warp && warp == 1) produce_keys_or_values<KeyRing>(shared, k, tensors);
    if (leads_warp && warp == 2) produce_keys_or_values<ValueRing>(shared, v, tensors);
  } else {
    if constexpr (CONSUMERS > 1) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(CONSUMERS == 2 ? 240 : 160));
    Consumer{shared, warp / 4 - 1, tensors, out}.run();
  }
}
