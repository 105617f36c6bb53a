// How matmul_wgmma.cu shares out its tiles, its warps and its shared memory.
#pragma once
#include "operands.cuh"
#include "hopper.cuh"
#include "tile_order.cuh"

constexpr int BLOCK_K = 128 / sizeof(TypeA);     // the width of the swizzle
constexpr int TEAM = PINGPONG ? 1 : CONSUMERS;   // the warpgroups that share a tile
constexpr int STRIPS = BLOCK_M / 64 / TEAM;      // of 64 rows, for each warpgroup
constexpr int ROUNDING_BARRIER = 1, TURN_BARRIERS = 2;  // named barriers; 0 is __syncthreads
constexpr int SHARERS = CLUSTER_M * CLUSTER_N, CLUSTER = SHARERS * CLUSTER_K;
constexpr int CLUSTER_ROWS = ceil_div(M, BLOCK_M * CLUSTER_M), CLUSTER_COLUMNS = ceil_div(N, BLOCK_N * CLUSTER_N);
constexpr unsigned TILES = BATCH * CLUSTER_ROWS * CLUSTER_COLUMNS;
constexpr int OWN_COLUMNS = BLOCK_N / CLUSTER_K;  // that this block finishes
using AlongM = Peers<CLUSTER_M, 1, CLUSTER>;
using AlongN = Peers<CLUSTER_N, CLUSTER_M, CLUSTER>;
using AlongK = Peers<CLUSTER_K, SHARERS, CLUSTER>;
#define ANY(...) || true
constexpr bool MAY_BE_EMPTY = SPLITS * CLUSTER_K > K / BLOCK_K FOR_EACH_TAP_AXIS(ANY);
// 384 threads enter with 168 registers each, which is too few beside this many sums.
constexpr bool MOVES_REGISTERS = CONSUMERS == 2 && (1 + PROMOTES) * STRIPS * BLOCK_N / 2 > 96;

using Sums = Sum[STRIPS][BLOCK_N / 2];

// Shared memory: the stages, two store buffers and an inbox for each consumer warp, then the barriers.
constexpr int BOX_BYTES = 64 * 128, A_BYTES = A_ROWS * 128, STAGE_BYTES = A_BYTES + BLOCK_N * 128;
constexpr int STORE_BYTES = 16 * STORE_COLUMNS * 2;
constexpr int STORE_BUFFERS = STAGES * STAGE_BYTES;
constexpr int INBOXES = STORE_BUFFERS + 4 * CONSUMERS * 2 * STORE_BYTES, INBOX_BYTES = (CLUSTER_K > 1) * STRIPS * 16 * BLOCK_N * 4;
constexpr int FULL = INBOXES + 4 * CONSUMERS * INBOX_BYTES, EMPTY = FULL + 8 * STAGES, DELIVERED = EMPTY + 8 * STAGES;

// A place in the ring. It carries on from tile to tile, so the next tile loads during this one's epilogue.
struct Ring {
  unsigned stage = 0, phase = 0;
  INLINE void advance() {
    if (++stage == STAGES) stage = 0, phase ^= 1;
  }
  INLINE void skip(unsigned count) { phase ^= (stage + count) / STAGES & 1, stage = (stage + count) % STAGES; }
};

struct Corner { int batch, m, n; };

// A tile is computed from `start`, and stored from `own`.
struct Work { Corner start, own; };

// TMA takes longer to pad a row than to load one, so a tile at the edge steps back over its neighbour's rows.
template <Index SIZE, int TILE, int CLUSTERED, int GRAIN> INLINE int stepped_back(int start) {
  constexpr int LAST = ceil_div(SIZE, GRAIN) * GRAIN - TILE;
  return SIZE % (TILE * CLUSTERED) && LAST >= 0 ? min(start, LAST) : start;
}

INLINE Work work_of(unsigned index) {
  const Tile tile = tile_at<CLUSTER_ROWS, CLUSTER_COLUMNS, ceil_div(GROUP_M, CLUSTER_M)>(index);
  const int m = (tile.row * CLUSTER_M + AlongM::place()) * BLOCK_M, n = (tile.column * CLUSTER_N + AlongN::place()) * BLOCK_N;
  // In whole stores, and whole cache lines.
  constexpr int GRAIN_M = A_K_MAJOR ? 16 : 64, GRAIN_N = !B_K_MAJOR ? 64 : STORE_COLUMNS ? STORE_COLUMNS : 16;
  return {{tile.batch, stepped_back<M, BLOCK_M, CLUSTER_M, GRAIN_M>(m), stepped_back<N, BLOCK_N, CLUSTER_N, GRAIN_N>(n)}, {tile.batch, m, n}};
}

INLINE Steps own_steps(int batch) {
  const Steps all = steps_of(batch, BLOCK_K);
  const unsigned count = all.end - all.first, place = AlongK::place();
  return {all.first + Index(count * place / CLUSTER_K), all.first + Index(count * (place + 1) / CLUSTER_K)};
}
