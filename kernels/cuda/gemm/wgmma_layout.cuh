// How matmul_wgmma.cu divides its work among clusters, blocks and warpgroups.
#pragma once
#include "operands.cuh"
#include "hopper.cuh"
#include "tile_order.cuh"

constexpr int BLOCK_K = 128 / sizeof(TypeA);                  // one row of the 128-byte swizzle
constexpr int CONSUMERS_PER_TILE = PINGPONG ? 1 : CONSUMERS;  // the consumer warpgroups that share a tile
constexpr int STRIPS = BLOCK_M / 64 / CONSUMERS_PER_TILE;     // a consumer computes this many strips of 64 rows
constexpr int ROUNDING_BARRIER = 1, PINGPONG_BARRIERS = 2;    // named barriers; __syncthreads uses number 0
constexpr int MULTICAST_SIZE = CLUSTER_M * CLUSTER_N, CLUSTER_SIZE = MULTICAST_SIZE * CLUSTER_K;
// The columns of the output in a tile. In a gated matmul, B's tile holds them for the first B and then for the second,
// so that one wgmma computes both products, and a thread finds an output's two in its own accumulators.
constexpr int TILE_N = BLOCK_N / B_COUNT;
constexpr int CLUSTER_ROWS = ceil_div(M, BLOCK_M * CLUSTER_M), CLUSTER_COLUMNS = ceil_div(N, TILE_N * CLUSTER_N);
constexpr int OWN_COLUMNS = TILE_N / CLUSTER_K;  // the columns of the tile that this block stores
using AlongM = Peers<CLUSTER_M, 1, CLUSTER_SIZE>;
using AlongN = Peers<CLUSTER_N, CLUSTER_M, CLUSTER_SIZE>;
using AlongK = Peers<CLUSTER_K, MULTICAST_SIZE, CLUSTER_SIZE>;
// A block's range of K can be empty if K has fewer steps than splits, or if a strided gradient skips taps.
#define ANY(...) || true
constexpr bool MAY_BE_EMPTY = SPLITS * CLUSTER_K > K / BLOCK_K FOR_EACH_TAP_AXIS(ANY);
// A block of 384 threads starts with 168 registers a thread. That is too few for more than 96 accumulators, so
// setmaxnreg then moves registers from the producer's warpgroup to the consumers.
constexpr bool REALLOCATES_REGISTERS = CONSUMERS == 2 && (1 + PROMOTES) * STRIPS * BLOCK_N / 2 > 96;

using Accumulators = Accumulator[STRIPS][BLOCK_N / 2];
using OwnAccumulators = Accumulator[B_COUNT * OWN_COLUMNS / 2];  // of one strip
struct MapsOfB { TensorMap each[B_COUNT]; };

static_assert(sizeof(TypeA) == sizeof(TypeB), "wgmma takes operands of one width");
static_assert(sizeof(TypeA) == 2 || (A_K_MAJOR && B_K_MAJOR), "only 16-bit operands can be MN-major");
static_assert(B_K_MAJOR || TILE_N % 64 == 0, "an MN-major tile is made of boxes 64 elements wide");
static_assert(BLOCK_M == 64 * STRIPS * CONSUMERS_PER_TILE, "the consumers' strips must cover the tile");
static_assert(!PINGPONG || (CONSUMERS == 2 && !PROMOTES), "ping-pong has two consumers, and only the plain main loop");
static_assert(CLUSTER_SIZE <= 8, "a portable cluster has at most 8 blocks");
static_assert(CLUSTER_K == 1 || (MULTICAST_SIZE == 1 && !PINGPONG), "a cluster that splits K computes a single tile");
static_assert(TILE_N % (16 * CLUSTER_K) == 0, "the epilogue stores 16 columns at a time");
static_assert(STAGES >= 2, "one stage is filled while another is read");

// workbench/solvers/gemm/wgmma_layout.py lays out the shared memory. It defines the byte offsets STAGE_BUFFERS,
// STORE_BUFFERS, DSMEM_BUFFERS, FULL_BARRIERS, EMPTY_BARRIERS and DSMEM_BARRIERS, and the sizes STAGE_BYTES,
// STORE_BUFFER_BYTES and DSMEM_BUFFER_BYTES.
constexpr int BOX_BYTES = 64 * 128;    // a strip of a K-major tile, or a box of an MN-major one
constexpr int A_BYTES = A_ROWS * 128;  // a stage holds A's tile, and then B's

static_assert(STAGE_BUFFERS % 1024 == 0 && A_BYTES % 1024 == 0 && STAGE_BYTES % 1024 == 0 && STORE_BUFFERS % 1024 == 0,
              "a swizzled tile must start where the swizzle's 1024-byte pattern does");
static_assert(DSMEM_BUFFERS % 16 == 0 && DSMEM_BUFFER_BYTES % 16 == 0, "st.async writes 16 aligned bytes");
static_assert(FULL_BARRIERS % 8 == 0 && EMPTY_BARRIERS % 8 == 0 && DSMEM_BARRIERS % 8 == 0, "an mbarrier is 8 aligned bytes");

// A position in the circular buffer of stages. It carries over from tile to tile, so the producer loads the next tile
// during this tile's epilogue.
struct PipelineState {
  unsigned stage = 0, phase = 0;
  INLINE void advance() {
    if (++stage == STAGES) stage = 0, phase ^= 1;
  }
  INLINE void skip(unsigned count) { phase ^= (stage + count) / STAGES & 1, stage = (stage + count) % STAGES; }
};

struct Origin { int batch, m, n; };

// A block computes the tile at `start`, but stores only the part from `own` onwards. The two differ at a ragged edge.
struct Work { Origin start, own; };

// TMA takes longer to zero-fill a row than to load one. A tile that would cross the edge is therefore shifted back
// inside, where it overlaps its neighbour.
template <int TILE, int CLUSTERED, int MULTIPLE> INLINE int shifted_inside(int start, unsigned size) {
  const int last = (size + MULTIPLE - 1) / MULTIPLE * MULTIPLE - TILE;
  return size % (TILE * CLUSTERED) && last >= 0 ? min(start, last) : start;
}

INLINE unsigned cluster_rows(const Tensors& tensors) {
  return ((unsigned)ACTUAL_M(tensors) + BLOCK_M * CLUSTER_M - 1) / (BLOCK_M * CLUSTER_M);
}

INLINE unsigned tile_count(const Tensors& tensors) { return ACTUAL_BATCH(tensors) * cluster_rows(tensors) * CLUSTER_COLUMNS; }

INLINE Work work_of(unsigned index, const Tensors& tensors) {
  const Tile tile = tile_at<CLUSTER_ROWS, CLUSTER_COLUMNS, ceil_div(GROUP_M, CLUSTER_M)>(index, cluster_rows(tensors));
  const int m = (tile.row * CLUSTER_M + AlongM::index()) * BLOCK_M, n = (tile.column * CLUSTER_N + AlongN::index()) * TILE_N;
  // A shift is a multiple of what the epilogue stores at a time, and keeps an MN-major tile aligned to cache lines.
  constexpr int MULTIPLE_M = A_K_MAJOR ? 16 : 64, LEAST_N = B_K_MAJOR ? 16 : 64, MULTIPLE_N = STORE_COLUMNS > LEAST_N ? STORE_COLUMNS : LEAST_N;
  return {{tile.batch, shifted_inside<BLOCK_M, CLUSTER_M, MULTIPLE_M>(m, ACTUAL_M(tensors)),
           shifted_inside<TILE_N, CLUSTER_N, MULTIPLE_N>(n, N)},
          {tile.batch, m, n}};
}

// This block's share of the steps, when the blocks of a cluster split K.
INLINE KRange own_k_range(int batch) {
  const KRange all = k_range_of(batch, BLOCK_K);
  const unsigned count = all.end - all.first, part = AlongK::index();
  return {all.first + Index(count * part / CLUSTER_K), all.first + Index(count * (part + 1) / CLUSTER_K)};
}
