// How the blocks of matmul_wgmma.cu that share a tile's K add up their sums.
#pragma once
#include "wgmma_schedule.cuh"

// Reduces the accumulators of the blocks that split K, through distributed shared memory. Each block stores OWN_COLUMNS
// of the tile. A warp sends every block that block's columns, and then adds up what it has received. It adds in the
// order of the senders' ranks, so the result is deterministic.
INLINE void reduce_across_cluster(OwnAccumulators (&own)[STRIPS], Accumulators& acc, bool is_empty, unsigned buffer,
                                  unsigned barrier) {
  constexpr int PER_PRODUCT = OWN_COLUMNS / 2, SHARE = B_COUNT * PER_PRODUCT;
  static_assert(CLUSTER_K == 1 || DSMEM_BUFFER_BYTES == 32 * sizeof(Accumulators), "the barrier waits for exactly one warp's accumulators");
  auto slot = [&](int sender, int strip, int i) { return buffer + ((sender * STRIPS + strip) * SHARE + i) * 128 + threadIdx.x % 32 * 16; };
#pragma unroll
  for (int strip = 0; strip < STRIPS; strip++)
#pragma unroll
    for (int i = 0; i < WGMMA_N / 2; i += 4) {
      unsigned words[4] = {};
      if (!is_empty) memcpy(words, &acc[strip][i], 16);
      const int product = i / (WGMMA_N / B_COUNT / 2), owner = i / PER_PRODUCT % CLUSTER_K;
      dsmem_store_async(slot(AlongK::index(), strip, product * PER_PRODUCT + i % PER_PRODUCT), barrier, AlongK::rank_of(owner), words);
    }
  if (threadIdx.x % 32 == 0) mbarrier_expect_bytes(barrier, DSMEM_BUFFER_BYTES);
  mbarrier_wait(barrier, 0);
#pragma unroll
  for (int strip = 0; strip < STRIPS; strip++)
#pragma unroll
    for (int i = 0; i < WGMMA_N / 2; i += 4) {
      const uint4 words = *(const uint4*)__cvta_shared_to_generic(slot(i / SHARE, strip, i % SHARE));
      Accumulator partial[4];
      memcpy(partial, &words, 16);
#pragma unroll
      for (int j = 0; j < 4; j++) own[strip][i % SHARE + j] = i < SHARE ? partial[j] : own[strip][i % SHARE + j] + partial[j];
    }
}

// A quad is four consecutive accumulators.
constexpr int STRIP_QUADS = WGMMA_N / 8, QUADS = STRIPS * STRIP_QUADS;

// Stream-K's workspace has a slot for each warp of a tile in each block: a flag, and then the warp's accumulators.
// The workspace starts with any content, so a flag is raised to a value that no data is likely to hold, which is two
// signalling NaNs. Its reader lowers it again, and so no call has to clear the workspace first.
struct PartialSums {
  static constexpr unsigned long long RAISED = 0x7f9d2c57'ff8b61e3;
  unsigned long long flag, rest_of_line[15];
  uint4 quads[QUADS][32];
};
static_assert(!STREAM_K || 4 * CONSUMERS_PER_TILE * sizeof(PartialSums) <= PARTIAL_SUMS_BYTES, "the solver sizes the workspace");

INLINE PartialSums& slot_of(PartialSums* workspace, unsigned clusters_back, int warp) {
  return workspace[(blockIdx.x - clusters_back * CLUSTER_SIZE) * 4 * CONSUMERS_PER_TILE + warp % (4 * CONSUMERS_PER_TILE)];
}

INLINE void leave_partial_sums(const Accumulators& acc, PartialSums& slot) {
#pragma unroll
  for (int quad = 0; quad < QUADS; quad++) {
    uint4 words;
    memcpy(&words, &acc[quad / STRIP_QUADS][quad % STRIP_QUADS * 4], 16);
    __stcg(&slot.quads[quad][threadIdx.x % 32], words);
  }
  __syncwarp();
  if (threadIdx.x % 32 == 0) asm volatile("st.release.gpu.global.u64 [%0], %1;" ::"l"(&slot.flag), "l"(PartialSums::RAISED) : "memory");
}

// Adds the sums of the steps before `first_step`, in a fixed order. They come from blocks with lower numbers, which
// start first and leave their sums before they wait for any. So the grid need not be resident all at once.
INLINE void add_partial_sums(Accumulators& acc, PartialSums* workspace, const Schedule& schedule, unsigned first_step, int warp) {
  const unsigned tile_start = schedule.share_start(schedule.cluster) - first_step;
#pragma unroll 1
  for (unsigned back = 1; schedule.share_start(schedule.cluster + 1 - back) > tile_start; back++) {
    PartialSums& slot = slot_of(workspace, back, warp);
    unsigned long long flag;
    do asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(flag) : "l"(&slot.flag) : "memory");
    while (flag != PartialSums::RAISED);
    __syncwarp();
    if (threadIdx.x % 32 == 0) slot.flag = 0;
#pragma unroll
    for (int quad = 0; quad < QUADS; quad++) {
      const uint4 words = __ldcg(&slot.quads[quad][threadIdx.x % 32]);
      Accumulator partial[4];
      memcpy(partial, &words, 16);
#pragma unroll
      for (int i = 0; i < 4; i++) acc[quad / STRIP_QUADS][quad % STRIP_QUADS * 4 + i] += partial[i];
    }
  }
}
