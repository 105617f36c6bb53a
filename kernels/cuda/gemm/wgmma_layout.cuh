// How matmul_wgmma.cu divides a tile among blocks and warpgroups.
#pragma once
#include "operands.cuh"
#include "hopper.cuh"

// wgmma has 64 rows, but any multiple of 8 columns. A tile of another height is therefore computed as its transpose:
// the operands are swapped, a strip is 64 of the output's columns, and the accumulators' columns are the output's rows.
constexpr bool SWAPS = BLOCK_M % 64 != 0;
constexpr int WGMMA_M = SWAPS ? BLOCK_N : BLOCK_M;            // of all the strips together
constexpr int BLOCK_K = 128 / sizeof(TypeA);                  // one row of the 128-byte swizzle
constexpr int CONSUMERS_PER_TILE = PINGPONG ? 1 : CONSUMERS;  // the consumer warpgroups that share a tile
constexpr int STRIPS = WGMMA_M / 64 / CONSUMERS_PER_TILE;     // a consumer computes this many strips of 64 rows
constexpr int ROUNDING_BARRIER = 1, PINGPONG_BARRIERS = 2, STORE_BARRIERS = 4;  // __syncthreads uses named barrier 0
constexpr int MULTICAST_SIZE = CLUSTER_M * CLUSTER_N, CLUSTER_SIZE = MULTICAST_SIZE * CLUSTER_K;
// The columns of the output in a tile. In a gated matmul, B's tile holds them for the first B and then for the second,
// so that one wgmma computes both products, and a thread finds an output's two in its own accumulators.
constexpr int TILE_N = BLOCK_N / B_COUNT;
constexpr int CLUSTER_ROWS = ceil_div(M, BLOCK_M * CLUSTER_M), CLUSTER_COLUMNS = ceil_div(N, TILE_N * CLUSTER_N);
constexpr bool M_IS_WHOLE = M_MULTIPLE % (BLOCK_M * CLUSTER_M) == 0, N_IS_WHOLE = N % (TILE_N * CLUSTER_N) == 0;
constexpr int OWN_COLUMNS = WGMMA_N / B_COUNT / CLUSTER_K;  // the accumulators' columns that this block stores
using AlongM = Peers<CLUSTER_M, 1, CLUSTER_SIZE>;
using AlongN = Peers<CLUSTER_N, CLUSTER_M, CLUSTER_SIZE>;
using AlongK = Peers<CLUSTER_K, MULTICAST_SIZE, CLUSTER_SIZE>;
// A block's range of K can be empty if K has fewer steps than splits, or if a strided gradient skips taps.
#define ANY(...) || true
constexpr bool MAY_BE_EMPTY = SPLITS * CLUSTER_K > K / BLOCK_K FOR_EACH_TAP_AXIS(ANY);
// A block of 384 threads starts with 168 registers a thread. That is too few for more than 96 accumulators, so
// setmaxnreg then moves registers from the producer's warpgroup to the consumers.
constexpr bool REALLOCATES_REGISTERS = CONSUMERS == 2 && (1 + PROMOTES) * STRIPS * WGMMA_N / 2 > 96;

using Accumulators = Accumulator[STRIPS][WGMMA_N / 2];
using OwnAccumulators = Accumulator[B_COUNT * OWN_COLUMNS / 2];  // of one strip
struct MapsOfB { TensorMap each[B_COUNT]; };

static_assert(sizeof(TypeA) == sizeof(TypeB), "wgmma takes operands of one width");
static_assert(sizeof(TypeA) == 2 || (A_K_MAJOR && B_K_MAJOR), "only 16-bit operands can be MN-major");
static_assert(B_K_MAJOR || TILE_N % 64 == 0, "an MN-major tile is made of boxes 64 elements wide");
static_assert(!SWAPS || (A_K_MAJOR && B_COUNT == 1), "only one product with a K-major A is swapped");
static_assert(WGMMA_M == 64 * STRIPS * CONSUMERS_PER_TILE && WGMMA_M * WGMMA_N == BLOCK_M * BLOCK_N, "the consumers' strips must cover the tile");
static_assert(!PINGPONG || (CONSUMERS == 2 && !PROMOTES), "ping-pong has two consumers, and only the plain main loop");
static_assert(CLUSTER_SIZE <= 8, "a portable cluster has at most 8 blocks");
static_assert(CLUSTER_K == 1 || (MULTICAST_SIZE == 1 && !PINGPONG), "a cluster that splits K computes a single tile");
static_assert(OWN_COLUMNS % (SWAPS ? 8 : 16) == 0, "the epilogue stores 16 columns at a time, or 8 rows if it swaps");
static_assert(!STREAM_K || CLUSTER_K * SPLITS == 1, "stream-K is the only way in which K is then split");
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

// The position carries over from tile to tile, so the producer loads the next tile during this tile's epilogue.
using PipelineState = StageRing<STAGES>;
