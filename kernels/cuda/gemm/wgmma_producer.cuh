// The producer of matmul_wgmma.cu: one thread that keeps the pipeline full by issuing TMA loads. Several threads would
// issue them sooner, but out of order, which is slower: L2 merges the requests that neighbouring blocks make together.
//
// For an operand with an im2col tensor map, the solver defines A_IM2COL or B_IM2COL, which gives a load's coordinates.
// A tiled tensor map has three axes: the operand's rows, a contiguous part of K, and an outer axis that covers the
// batch and the filter taps. For those maps, the solver defines A_ or B_ followed by:
//   K_EXTENT      the length of the map's K axis
//   OUTER_STRIDE  the stride of its outer axis, in elements
#pragma once
#include "dependent_launch.cuh"
#include "wgmma_schedule.cuh"

// A tap that lies outside the tensor gets the outer coordinate -1, so that TMA fills its box with zeros.
template <class Operand, class Multicast, Index OUTER_STRIDE, Index K_EXTENT>
INLINE void load_tile(unsigned target, const TensorMap& map, unsigned full, int batch, int row, int k) {
  const int along = K_EXTENT >= K ? k : (Count)k % K_EXTENT;
  const Place outer = Operand::at(batch, 0, k - along);
  const int x = Operand::K_MAJOR ? along : row, y = Operand::K_MAJOR ? row : along;
  const int z = outer.inside ? int((Count)outer.offset / OUTER_STRIDE) : -1;
  if constexpr (STREAMS_B && same_type<Operand, OperandB> && Multicast::COUNT == 1) tma_load_streaming(target, map, full, x, y, z);
  else tma_load<Multicast>(target, map, full, x, y, z);
}

template <class Operand, class Multicast>
INLINE void load_box(unsigned target, const TensorMap& map, unsigned full, int batch, int row, int k) {
  if constexpr (same_type<Operand, OperandA>) {
#ifdef A_IM2COL
    tma_load<Multicast>(target, map, full, A_IM2COL(batch, row, k));
#else
    load_tile<Operand, Multicast, A_OUTER_STRIDE, A_K_EXTENT>(target, map, full, batch, row, k);
#endif
  } else {
#ifdef B_IM2COL
    tma_load<Multicast>(target, map, full, B_IM2COL(batch, row, k));
#else
    load_tile<Operand, Multicast, B_OUTER_STRIDE, B_K_EXTENT>(target, map, full, batch, row, k);
#endif
  }
}

// Loads one of the SHARES parts of an operand's tile.
template <class Operand, int ROWS, int SHARES, class Multicast>
INLINE void load_share(unsigned target, const TensorMap& map, unsigned full, int batch, int row, int k, int share) {
  constexpr int SHARE = (Operand::K_MAJOR ? ROWS : BLOCK_K) / SHARES;
  static_assert(SHARE % 8 == 0, "each share must start on a group of 8 swizzled rows");
  const int first = share * SHARE;
  if constexpr (Operand::K_MAJOR) {
    load_box<Operand, Multicast>(target + first * 128, map, full, batch, row + first, k);
  } else {
#pragma unroll
    for (int box = 0; box < ROWS / 64; box++)
      load_box<Operand, Multicast>(target + box * BOX_BYTES + first * 128, map, full, batch, row + 64 * box, k + first);
  }
}

// Each block of `Group` loads its share of the tile, and multicasts it. A block that is ALONE loads every share itself.
template <class Operand, int ROWS, class Group, bool ALONE>
INLINE void load_operand(unsigned target, const TensorMap& map, unsigned full, int batch, int row, int k) {
  if constexpr (ALONE) {
#pragma unroll
    for (int share = 0; share < Group::COUNT; share++)
      load_share<Operand, ROWS, Group::COUNT, NoMulticast>(target, map, full, batch, row, k, share);
  } else {
    load_share<Operand, ROWS, Group::COUNT, Group>(target, map, full, batch, row, k, Group::index());
  }
}

static_assert(STAGE_BYTES == (A_ROWS + BLOCK_N) * BLOCK_K * sizeof(TypeA), "a full barrier waits for exactly a stage's bytes");

struct Producer {
  const unsigned shared;
  const TensorMap& a;
  const MapsOfB& b;
  const Tensors& tensors;

  INLINE unsigned full(unsigned stage) const { return shared + FULL_BARRIERS + 8 * stage; }

  template <bool ALONE> INLINE void load_a(unsigned stage, Origin origin, int step) const {
    load_operand<OperandA, A_ROWS, AlongN, ALONE>(shared + STAGE_BUFFERS + stage * STAGE_BYTES, a, full(stage),
                                                  origin.batch, origin.m, step * BLOCK_K);
  }

  // This also tells the stage's barrier how many bytes of both operands to wait for.
  template <bool ALONE> INLINE void load_b(unsigned stage, Origin origin, int step) const {
    mbarrier_expect_bytes(full(stage), STAGE_BYTES - (TRIMS_A ? 128 * max(A_ROWS - int(ACTUAL_M(tensors)), 0) : 0));
#pragma unroll
    for (int i = 0; i < B_COUNT; i++)
      load_operand<OperandB, TILE_N, AlongM, ALONE>(shared + STAGE_BUFFERS + stage * STAGE_BYTES + A_BYTES + i * TILE_N * 128, b.each[i],
                                                    full(stage), origin.batch, origin.n, step * BLOCK_K);
  }

  // Loads the first stage before the block or the cluster has synchronised, which saves about 0.2 µs.
  INLINE void start(bool b_is_ready) const {
    tma_prefetch_map(a);
    for (const TensorMap& map : b.each) tma_prefetch_map(map);
    mbarrier_init(full(0), 1);
    fence_mbarrier_init();
    const Schedule schedule(tensors);
    const auto [origin, own, steps] = schedule.work_of(schedule.cluster, tensors);
    if (DEPENDENT_LAUNCH && b_is_ready) return;
    if constexpr (DEPENDENT_LAUNCH) pdl_wait();
    if (count_of(steps) > 0) load_b<true>(0, origin, steps.first), load_a<true>(0, origin, steps.first);
  }

  // Fills stages with weights while the previous kernel is still running, so that memory does not idle between the
  // two. Only A has to wait for that kernel.
  INLINE void load_b_before_waiting(Work work, int count) const {
#pragma unroll 1
    for (int i = 0; i < count; i++) load_b<false>(i, work.start, work.steps.first + i);
    pdl_wait();
#pragma unroll 1
    for (int i = 0; i < count; i++) load_a<false>(i, work.start, work.steps.first + i);
  }

  INLINE void wait_until_empty(PipelineState pipeline) const {
    mbarrier_wait(shared + EMPTY_BARRIERS + 8 * pipeline.stage, pipeline.phase ^ 1);
  }

  INLINE void run(bool b_is_ready) const {
    const Schedule schedule(tensors);
    const Work first = schedule.work_of(schedule.cluster, tensors);
    int loaded = min(DEPENDENT_LAUNCH && b_is_ready ? EARLY_STAGES : 1, count_of(first.steps));
    if (DEPENDENT_LAUNCH && b_is_ready) load_b_before_waiting(first, loaded);
    PipelineState pipeline;
    pipeline.skip(loaded);
    bool is_reversed = false;
    for (unsigned job = schedule.cluster; job < schedule.end; job += schedule.clusters, loaded = 0) {
      const auto [origin, own, steps] = schedule.work_of(job, tensors);
#pragma unroll 1
      for (int nth = loaded; nth < count_of(steps); nth++, pipeline.advance()) {
        const int step = is_reversed ? steps.end - 1 - nth : steps.first + nth;
        wait_until_empty(pipeline);
        load_b<false>(pipeline.stage, origin, step);
        load_a<false>(pipeline.stage, origin, step);
      }
      // The end of K that a wave has just read is still in L2, so the next wave starts there. The order of a sum then
      // depends on where its tile lies, which only stream-K allows. Its shares keep in step only if they run forwards.
      is_reversed = STREAM_K && !is_reversed && job + schedule.clusters < schedule.whole_tiles;
    }
    // The other blocks' consumers still arrive on this block's barriers, so it must not exit before they have.
    if constexpr (MULTICAST_SIZE > 1)
      for (int i = 0; i < STAGES; i++, pipeline.advance()) wait_until_empty(pipeline);
  }
};
