// The producers of attention_wgmma.cu. Q, K and V each have a thread of their own, so none waits behind another's
// full ring. Every tensor map's axes are (element, token, head, batch).
#pragma once
#include "hopper_layout.cuh"

INLINE void produce_queries(unsigned shared, const TensorMap& map, const Tensors& tensors) {
  QueryRing ring;
  for (unsigned round = 0; tile_of_round(round) < TILES(tensors); round++) {
    const Work work = work_of(tile_of_round(round), tensors);
    // With one stage, the load can start only a step before its tile does, which is too late to hide DRAM's latency.
    if (QUERY_STAGES == 1 && !Q_IN_REGISTERS && round > 0)
      for (int box = 0; box < CONSUMERS * HEAD_BOXES; box++)
        tma_prefetch(map, {box % HEAD_BOXES * 64, work.query + box / HEAD_BOXES * 64, work.head, work.batch});
#pragma unroll 1
    for (int strip = 0; strip < CONSUMERS; strip++, ring.advance()) {
      mbarrier_wait(ring.empty(shared), ring.phase ^ 1);
      mbarrier_expect_bytes(ring.full(shared), ring.BYTES);
#pragma unroll
      for (int box = 0; box < HEAD_BOXES; box++)
        tma_load<NoCluster>(ring.buffer(shared) + box * Q_BOX_BYTES, map, ring.full(shared),
                            int4{64 * box, work.query + 64 * strip, work.head, work.batch});
    }
  }
}

// Each block of a cluster loads its share of a tile's rows, and multicasts it to all of them.
template <class TileRing> INLINE void produce_keys_or_values(unsigned shared, const TensorMap& map, const Tensors& tensors) {
  const int share = Cluster::index() * (BLOCK_N / CLUSTER);
  TileRing ring;
  for (unsigned round = 0; tile_of_round(round) < TILES(tensors); round++) {
    const Work work = work_of(tile_of_round(round), tensors);
#pragma unroll 1
    for (int step = 0; step < work.steps; step++, ring.advance()) {
      mbarrier_wait(ring.empty(shared), ring.phase ^ 1);
      mbarrier_expect_bytes(ring.full(shared), ring.BYTES);
#pragma unroll
      for (int box = 0; box < ring.BYTES / KV_BOX_BYTES; box++)
        tma_load<Cluster>(ring.buffer(shared) + box * KV_BOX_BYTES + share * 128, map, ring.full(shared),
                          int4{64 * box, work.key + step * BLOCK_N + share, int(work.head / unsigned(GROUP)), work.batch});
    }
  }
  // The other block's consumers still arrive on this block's barriers, so it must not exit before they have.
  if constexpr (CLUSTER > 1)
    for (int i = 0; i < STAGES; i++, ring.advance()) mbarrier_wait(ring.empty(shared), ring.phase ^ 1);
}
