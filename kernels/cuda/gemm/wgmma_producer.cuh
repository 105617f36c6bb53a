// The producer of matmul_wgmma.cu: one thread that keeps the pipeline full by issuing TMA loads.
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

// Loads this block's share of an operand's tile, and multicasts it to every block that needs the tile.
template <class Operand, int ROWS, class Multicast>
INLINE void load_slice(unsigned target, const TensorMap& map, unsigned full, int batch, int row, int k) {
  constexpr int SHARE = (Operand::K_MAJOR ? ROWS : BLOCK_K) / Multicast::COUNT;
  static_assert(SHARE % 8 == 0, "each share must start on a group of 8 swizzled rows");
  const int first = Multicast::index() * SHARE;
  if constexpr (Operand::K_MAJOR) {
    load_box<Operand, Multicast>(target + first * 128, map, full, batch, row + first, k);
  } else {
#pragma unroll
    for (int box = 0; box < ROWS / 64; box++)
      load_box<Operand, Multicast>(target + box * BOX_BYTES + first * 128, map, full, batch, row + 64 * box, k + first);
  }
}

static_assert(STAGE_BYTES == (A_ROWS + BLOCK_N) * BLOCK_K * sizeof(TypeA), "a full barrier waits for exactly the bytes that are loaded");

INLINE void load_b(unsigned stage, const MapsOfB& b, unsigned full, Origin origin, int step) {
#pragma unroll
  for (int i = 0; i < B_COUNT; i++)
    load_slice<OperandB, TILE_N, AlongM>(stage + A_BYTES + i * TILE_N * 128, b.each[i], full, origin.batch, origin.n, step * BLOCK_K);
}

// Fills the pipeline with weights while the previous kernel is still running, so that memory does not idle between the
// two. Only A has to wait for that kernel. Returns the number of steps that it has loaded.
INLINE int load_b_before_waiting(unsigned shared, const TensorMap& a, const MapsOfB& b, Work work) {
  const auto [origin, own, steps] = work;
  const int count = min(EARLY_STAGES, int(steps.end - steps.first));
#pragma unroll 1
  for (int i = 0; i < count; i++) {
    mbarrier_expect_bytes(shared + FULL_BARRIERS + 8 * i, STAGE_BYTES);
    load_b(shared + STAGE_BUFFERS + i * STAGE_BYTES, b, shared + FULL_BARRIERS + 8 * i, origin, steps.first + i);
  }
  pdl_wait();
#pragma unroll 1
  for (int i = 0; i < count; i++)
    load_slice<OperandA, A_ROWS, AlongN>(shared + STAGE_BUFFERS + i * STAGE_BYTES, a, shared + FULL_BARRIERS + 8 * i, origin.batch,
                                         origin.m, (steps.first + i) * BLOCK_K);
  return count;
}

INLINE void produce(unsigned shared, const TensorMap& a, const MapsOfB& b, const Tensors& tensors, bool b_is_ready) {
  const Schedule schedule(tensors);
  PipelineState pipeline;
  int loaded = 0;
  if constexpr (DEPENDENT_LAUNCH) {
    if (b_is_ready) pipeline.skip(loaded = load_b_before_waiting(shared, a, b, schedule.work_of(schedule.cluster, tensors)));
    else pdl_wait();
  }
  for (unsigned job = schedule.cluster; job < schedule.end; job += schedule.clusters, loaded = 0) {
    const auto [origin, own, steps] = schedule.work_of(job, tensors);
#pragma unroll 1
    for (int step = steps.first + loaded; step < steps.end; step++, pipeline.advance()) {
      const unsigned stage = shared + STAGE_BUFFERS + pipeline.stage * STAGE_BYTES;
      const unsigned full = shared + FULL_BARRIERS + 8 * pipeline.stage;
      mbarrier_wait(shared + EMPTY_BARRIERS + 8 * pipeline.stage, pipeline.phase ^ 1);
      mbarrier_expect_bytes(full, STAGE_BYTES);
      load_slice<OperandA, A_ROWS, AlongN>(stage, a, full, origin.batch, origin.m, step * BLOCK_K);
      load_b(stage, b, full, origin, step);
    }
  }
  // The other blocks' consumers still arrive on this block's barriers, so it must not exit before they have.
  if constexpr (MULTICAST_SIZE > 1)
    for (int i = 0; i < STAGES; i++, pipeline.advance()) mbarrier_wait(shared + EMPTY_BARRIERS + 8 * pipeline.stage, pipeline.phase ^ 1);
}
