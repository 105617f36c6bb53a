// How matmul_quantised.cu divides its work, and where things lie in its shared memory.
#pragma once
#include "epilogue.cuh"
#include "hopper.cuh"
#include "k_range.h"

constexpr int STEP = 128;                       // the K of one stage
constexpr int SLICES = STEP / 16;               // a slice is the K of one wgmma
constexpr int GROUPS = STEP / GROUP_K;          // the sets of scales and zero points in a stage
constexpr int STRIPS = BLOCK_N / 64;            // a strip is the 64 columns of one wgmma

// With two warpgroups for each strip, they form two teams that take alternate stages. That hides more latency.
constexpr int TEAMS = CONSUMERS > STRIPS ? 2 : 1, TEAM_THREADS = 128 * CONSUMERS / TEAMS;
constexpr int OWN_STRIPS = STRIPS * TEAMS / CONSUMERS;  // those of one warpgroup
typedef float Accumulators[OWN_STRIPS][BLOCK_M / 2];
INLINE unsigned thread_in_team() { return (threadIdx.x - 128) % TEAM_THREADS; }

// A stage has two boxes of A, each 64 of K wide, and then the strips of weights. The scales and zero points of all
// stages follow the last one, so that every stage starts where the swizzle does.
constexpr int A_BOX_BYTES = 128 * BLOCK_M;
constexpr int COLUMN_BYTES = PREPACKED || TWO_TO_A_BYTE ? STEP / 2 : STEP, STRIP_BYTES = 64 * COLUMN_BYTES;
constexpr int STAGE_BYTES = 2 * A_BOX_BYTES + STRIPS * STRIP_BYTES;
constexpr int GROUP_BYTES = PARAMETERS * BLOCK_N * sizeof(Operand);
constexpr int BARRIERS = SHARED_BYTES - 16 * STAGES - 16, PARAMETER_BUFFERS = STAGES * STAGE_BYTES;
constexpr int TEAM_BUFFER = BARRIERS - (TEAMS - 1) * 4 * BLOCK_M * BLOCK_N;  // for the second team's accumulators
constexpr int FULL_BARRIERS = BARRIERS, EMPTY_BARRIERS = BARRIERS + 8 * STAGES, REDUCTION_BARRIER = BARRIERS + 16 * STAGES;

static_assert(BLOCK_M % 8 == 0 && BLOCK_M <= 256, "wgmma is at most 256 wide, in steps of 8");
static_assert(64 * OWN_STRIPS * CONSUMERS == BLOCK_N * TEAMS, "each warpgroup takes whole strips");
static_assert(STAGES % TEAMS == 0, "a stage keeps its team, which could otherwise mistake the phase of its barrier");
static_assert(STEP % GROUP_K == 0 && GROUP_K % 16 == 0, "the K of one wgmma shares its scale and zero point");
static_assert(PARAMETER_BUFFERS + STAGES * GROUPS * GROUP_BYTES <= TEAM_BUFFER, "the stages must fit in shared memory");

constexpr unsigned TILES_N = ceil_div(N, BLOCK_N);
INLINE unsigned tiles_m(const Tensors& tensors) { return unsigned(ACTUAL_M(tensors) + BLOCK_M - 1) / BLOCK_M; }

INLINE unsigned cluster_rank() { return blockIdx.x % CLUSTER_K; }

struct Tile {
  Index batch, m, n;
  int first_step, steps;  // this block's share of K

  // Rows vary fastest, so that the blocks which share weights run together and read them from DRAM once.
  INLINE Tile(unsigned index, const Tensors& tensors) {
    const unsigned column = index / tiles_m(tensors);
    batch = column / TILES_N, m = index % tiles_m(tensors) * BLOCK_M, n = column % TILES_N * BLOCK_N;
    const KRange range = k_range_of(batch, STEP);
    const unsigned count = range.end - range.first, before = count * cluster_rank() / CLUSTER_K;
    first_step = range.first + before, steps = count * (cluster_rank() + 1) / CLUSTER_K - before;
  }
};

// Blocks are persistent, unless they split K: their reduction overwrites the stages, so each cluster takes one tile.
template <class Visitor> INLINE void for_each_tile(const Tensors& tensors, Visitor visit) {
  if constexpr (CLUSTER_K > 1) {
    visit(Tile(blockIdx.x / CLUSTER_K, tensors));
  } else {
    const unsigned tiles = ACTUAL_BATCH(tensors) * tiles_m(tensors) * TILES_N;
#pragma unroll 1
    for (unsigned index = blockIdx.x; index < tiles; index += gridDim.x) visit(Tile(index, tensors));
  }
}

using Ring = StageRing<STAGES>;

template <class T> INLINE T& in_shared(unsigned address) { return *(T*)__cvta_shared_to_generic(address); }
