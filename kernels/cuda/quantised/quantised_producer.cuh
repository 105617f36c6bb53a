// The producer warpgroup of matmul_quantised.cu. Its first warp loads A and the weights by TMA. The other three load
// scales and zero points, which may have any type and layout, and store them as Operands.
#pragma once
#include "quantised_weights.cuh"

INLINE void bulk_load(unsigned target, const void* source, int bytes, unsigned barrier) {
  constexpr unsigned long long EVICT_NORMAL = 0x1000000000000000;
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;"
               ::"r"(target), "l"(source), "r"(bytes), "r"(barrier), "l"(STREAMS_B ? EVICT_FIRST : EVICT_NORMAL) : "memory");
}

// Where one step of the strip that starts at column n lies.
struct Strip {
  Index batch, n;
  int step;

  INLINE const char* prepacked(const Tensors& tensors) const {
    constexpr long long ALL_STRIPS = ceil_div(N, 64);
    // A strip beyond N repeats the last one, because the barrier expects its bytes.
    const long long strip = batch % (BATCH / SPLITS) * ALL_STRIPS + min(n / 64, Index(ALL_STRIPS - 1));
    return (const char*)tensors.B_TENSOR + (strip * ceil_div(K, STEP) + step) * STRIP_BYTES;
  }

  INLINE int3 coordinates() const {
    const int k = step * COLUMN_BYTES;
    return {B_ALONG_K ? k : int(n), B_ALONG_K ? int(n) : k, int(B_OFFSET(batch, 0, 0, 0) / B_OUTER_STRIDE)};
  }

  INLINE void load(unsigned target, const Tensors& tensors, const TensorMap& b, unsigned barrier) const {
    const int3 at = coordinates();
    if constexpr (PREPACKED) bulk_load(target, prepacked(tensors), STRIP_BYTES, barrier);
    else tma_load<NoMulticast>(target, b, barrier, at.x, at.y, at.z);
  }

  INLINE void prefetch(const Tensors& tensors, const TensorMap& b) const {
    const int3 at = coordinates();
    if constexpr (PREPACKED) asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(prepacked(tensors)), "n"(STRIP_BYTES) : "memory");
    else asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(&b), "r"(at.x), "r"(at.y), "r"(at.z) : "memory");
  }
};

// The warps that load the parameters have too few registers to run as far ahead as TMA does, so they read from L2.
INLINE void prefetch_parameters(const Tensors& tensors, const Tile& tile, int step) {
#pragma unroll
  for (int group = 0; group < GROUPS; group++) {
    [[maybe_unused]] const Index n = min(tile.n + Index(threadIdx.x % 32) * (BLOCK_N / 32), N - 1);
    [[maybe_unused]] const Index k = min(Index(step) * STEP + group * GROUP_K, K - 1);
#if HAS_SCALES
    prefetch_to_l2(&B_SCALE(tensors, tile.batch, n, k));
#endif
#if LOADS_ZEROS
    prefetch_to_l2(&B_ZERO(tensors, tile.batch, n, k));
#endif
  }
}

// Brings the first stages' weights into L2 while the kernel before this one ends. L2 is coherent, so this is safe even
// if that kernel writes them.
INLINE void prefetch_first_stages(const Tensors& tensors, const TensorMap& b) {
  const Tile tile(blockIdx.x / CLUSTER_K, tensors);
#pragma unroll 1
  for (int step = tile.first_step; step < tile.first_step + min(tile.steps, STAGES); step++) {
    prefetch_parameters(tensors, tile, step);
    if (is_elected())
      for (int strip = 0; strip < STRIPS; strip++) Strip{tile.batch, tile.n + 64 * strip, step}.prefetch(tensors, b);
    __syncwarp();
  }
}

INLINE void load_operands(unsigned shared, const Tensors& tensors, const TensorMap& a, const TensorMap& b) {
  Ring ring;
  for_each_tile(tensors, [&](const Tile& tile) {
#pragma unroll 1
    for (int step = tile.first_step; step < tile.first_step + tile.steps; step++, ring.advance()) {
      const unsigned stage = shared + ring.stage * STAGE_BYTES, full = shared + FULL_BARRIERS + 8 * ring.stage;
      prefetch_parameters(tensors, tile, step);
      mbarrier_wait(shared + EMPTY_BARRIERS + 8 * ring.stage, ring.phase ^ 1);
      if (is_elected()) {
        mbarrier_expect_bytes(full, STAGE_BYTES);
#pragma unroll
        for (int strip = 0; strip < STRIPS; strip++)
          Strip{tile.batch, tile.n + 64 * strip, step}.load(stage + 2 * A_BOX_BYTES + strip * STRIP_BYTES, tensors, b, full);
#pragma unroll
        for (int box = 0; box < 2; box++)
          tma_load<NoMulticast>(stage + box * A_BOX_BYTES, a, full, step * STEP + 64 * box, tile.m, A_OFFSET(tile.batch, 0, 0, 0) / A_OUTER_STRIDE);
      }
      __syncwarp();
    }
  });
}

// The three warps take turns, each loading several groups at once to hide the latency. An mbarrier's parity tells only
// two phases apart, so the two turns that a warp skips must be less than one lap of the stages. Two teams
// release their stages in no fixed order, so each then has one warp to itself, which skips none of them.
constexpr int LANE_COLUMNS = BLOCK_N / 32;
constexpr int GROUPS_IN_REGISTERS = 16 / (LANE_COLUMNS * (HAS_SCALES && LOADS_ZEROS ? 2 : 1));
constexpr int GROUPS_PER_TURN = smaller(GROUPS_IN_REGISTERS ? smaller(GROUPS_IN_REGISTERS, 4) : 1, TEAMS > 1 ? 4 : (STAGES * GROUPS - 1) / 2);
static_assert(GROUPS_PER_TURN >= 1, "there must be at least three stages");

INLINE void load_parameters(unsigned shared, const Tensors& tensors, unsigned warp) {
  const int lane = threadIdx.x % 32;
  unsigned turn = 0, earlier_steps = 0;
  if (TEAMS > 1 && warp >= TEAMS) return;
  for_each_tile(tensors, [&](const Tile& tile) {
    const unsigned skipped = (earlier_steps + warp) % TEAMS;
    const int groups = (tile.steps - skipped + TEAMS - 1) / TEAMS * GROUPS;
    auto in_tile = [&](unsigned group) { return TEAMS == 1 ? group : (skipped + group / GROUPS * TEAMS) * GROUPS + group % GROUPS; };
#pragma unroll 1
    for (int first = 0; first < groups; first += GROUPS_PER_TURN) {
      if (TEAMS == 1 && turn++ % 3 != warp) continue;
      TypeScale scales[GROUPS_PER_TURN][LANE_COLUMNS];
      TypeZero zeros[GROUPS_PER_TURN][LANE_COLUMNS];
#pragma unroll
      for (int i = 0; i < GROUPS_PER_TURN; i++)
#pragma unroll
        for (int j = 0; j < LANE_COLUMNS; j++) {
          [[maybe_unused]] const Index n = N % BLOCK_N ? min(tile.n + 32 * j + lane, N - 1) : tile.n + 32 * j + lane;
          [[maybe_unused]] const Index k = min(Index(tile.first_step) * STEP + Index(in_tile(first + i)) * GROUP_K, K - 1);
          scales[i][j] = B_SCALE(tensors, tile.batch, n, k), zeros[i][j] = B_ZERO(tensors, tile.batch, n, k);
        }
#pragma unroll
      for (int i = 0; i < GROUPS_PER_TURN; i++) {
        if (first + i >= groups) break;
        const unsigned count = earlier_steps * GROUPS + in_tile(first + i), slot = count % (STAGES * GROUPS), stage = slot / GROUPS;
        mbarrier_wait(shared + EMPTY_BARRIERS + 8 * stage, count / (STAGES * GROUPS) % 2 ^ 1);
#pragma unroll
        for (int j = 0; j < LANE_COLUMNS; j++) {
          Operand* column = &in_shared<Operand>(shared + PARAMETER_BUFFERS + slot * GROUP_BYTES) + 32 * j + lane;
          if constexpr (SPLITS_SCALES) {
            const float scale = widen(scales[i][j]);
            column[SCALE * BLOCK_N] = narrow<Operand>(scale);
            column[SCALE_REMAINDER * BLOCK_N] = narrow<Operand>(scale - ROUNDED(Operand, scale));
          } else if constexpr (HAS_SCALES) {
            ((TypeScale*)column)[SCALE * BLOCK_N] = scales[i][j];
          }
          if constexpr (LOADS_ZEROS) column[ZERO * BLOCK_N] = narrow<Operand>(float(widen(zeros[i][j])));
        }
        __syncwarp();
        if (lane == 0) mbarrier_arrive(shared + FULL_BARRIERS + 8 * stage);
      }
    }
    earlier_steps += tile.steps;
  });
}
