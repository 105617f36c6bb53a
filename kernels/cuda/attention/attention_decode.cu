// Attention for one or a few queries, on sm_80 and later. Its time is that of reading K and V, so the keys are shared
// out twice to keep every SM reading: among SPLIT blocks, and among the warps of each block.
//
// Knobs: BLOCK_M, BLOCK_N, WARP_N and STAGES, which mma_mainloop.cuh describes, and SPLIT. With CLUSTER, which needs
// sm_90, those blocks form a cluster and merge their parts through distributed shared memory. Without it they write
// them to the workspace, for attention_merge.cu. The solver also defines the rest of the headers' macros.
#include "mma_mainloop.cuh"
#include "cluster.cuh"
#include "dependent_launch.cuh"
#include "partials.cuh"

constexpr int TILE_ROWS = smaller(BLOCK_M, ROWS);
// In a cluster, block r finishes the rows r, r + SPLIT and so on. Its peers send their parts while it may still be in
// its main loop, so they go to an inbox of their own, at the end of shared memory.
constexpr int INBOX_BYTES = CLUSTER * ceil_div(TILE_ROWS, SPLIT) * SPLIT * sizeof(PartialRow), INBOX_AT = SHARED_BYTES - INBOX_BYTES;

static_assert(TileQ::BYTES + STAGES * STAGE_BYTES <= INBOX_AT, "the stages must end before the inbox");
static_assert(WARPS_N * TILE_ROWS * sizeof(PartialRow) <= INBOX_AT, "the warps' rows must end before the inbox");
static_assert(!CLUSTER || (SPLIT > 1 && SPLIT <= 8), "a cluster has from 2 to 8 blocks");

#if CLUSTER
#define CLUSTER_DIMS __cluster_dims__(SPLIT, 1, 1)
#else
#define CLUSTER_DIMS
#endif

// Equal shares of the keys that this sequence has, however many the tensors have room for.
INLINE KeyRange share_of(KeyRange keys, int split) {
  if constexpr (SPLIT == 1) return keys;
  const int share = ((keys.end - keys.first + SPLIT - 1) / SPLIT + 15) & ~15, first = keys.first + split * share;
  return {first, min(first + share, keys.end)};
}

// Brings the first keys and values into L2 while the previous kernel still runs. That kernel may yet write them, which
// L2 will see, or the length, which is therefore only a hint and must stay out of L1.
INLINE void prefetch_keys(const Tensors& tensors, RowTile tile, int split, int count) {
  const int length = HAS_KV_LENGTHS ? clamp_to_length(__ldcg(tensors.kv_lengths + tile.batch * KV_LENGTHS_STRIDE), KEYS) : KEYS;
  const KeyRange keys = share_of(tile.keys(length), split);
  constexpr int LINES = ceil_div(HEAD_DIM > VALUE_DIM ? HEAD_DIM : VALUE_DIM, 64);  // of 128 bytes, in a row
  for (int i = threadIdx.x; i < min(keys.end - keys.first, count) * LINES; i += THREADS) {
    const int key = keys.first + i / LINES, column = i % LINES * 64;
    if (column < HEAD_DIM) prefetch_to_l2(tensors.k + K_OFFSET(tile.batch, tile.kv_head, key, column));
    if (column < VALUE_DIM) prefetch_to_l2(tensors.v + V_OFFSET(tile.batch, tile.kv_head, key, column));
  }
}

// Writes an array with the axes (warp along the keys, row of the tile).
INLINE void write_partials(PartialRow* partials, const Accumulators& acc) {
  const int warp = threadIdx.x / 32;
  for_each_row(warp / WARPS_N * WARP_M, [&](int strip, int half, int row) {
    const float sum = acc.softmax[strip].total(half);
    if (row >= TILE_ROWS) return;
    PartialRow& partial = partials[warp % WARPS_N * TILE_ROWS + row];
#pragma unroll
    for (int i = 2 * half; i < VALUE_DIM / 2; i += 4)
      *(float2*)((float*)partial.quads + lane_column() + column_step(i)) = {acc.out[strip][i], acc.out[strip][i + 1]};
    if (lane_column() == 0) *(float2*)partial.softmax = {acc.softmax[strip].shift[half], sum};
  });
}

extern "C" __global__ void CLUSTER_DIMS __launch_bounds__(THREADS, 1)
    attention_decode(const Tensors tensors, PartialRow* workspace, long long prefetched_keys) {
  extern __shared__ __align__(128) char shared_memory[];
  const int split = blockIdx.x % SPLIT, head = blockIdx.x / SPLIT / ROW_TILES;
  const RowTile tile = {head / KV_HEADS, head % KV_HEADS, int(blockIdx.x / SPLIT % ROW_TILES) * BLOCK_M};
  if (IS_PAST_ACTUAL_SIZE(tensors, tile.batch, tile.first)) return;
#if CLUSTER
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");  // a block must have started before its peers write to it
#endif
  pdl_launch_dependents();
  if (prefetched_keys) prefetch_keys(tensors, tile, split, prefetched_keys);
  pdl_wait();
  const int length = key_length(tensors.kv_lengths, tile.batch);

  Accumulators acc;
  attend(acc, tensors, tile, share_of(tile.keys(length), split), length, __cvta_generic_to_shared(shared_memory));

  PartialRow* const partials = (PartialRow*)shared_memory;
  write_partials(partials, acc);
  __syncthreads();
#if CLUSTER
  PartialRow* const inbox = (PartialRow*)(shared_memory + INBOX_AT);
  cluster_wait();
#endif
  const int rows = min(TILE_ROWS, ROWS - tile.first);
#pragma unroll 2
  for (unsigned i = threadIdx.x; i < rows * QUADS; i += THREADS) {
    const unsigned row = i / QUADS, quad = i % QUADS;
    const Partial merged = merge<WARPS_N>(partials + row, TILE_ROWS, quad);
#if CLUSTER
    merged.save(*(PartialRow*)__cluster_map_shared_rank(inbox + row / SPLIT * SPLIT + split, row % SPLIT), quad);
#else
    if constexpr (SPLIT == 1) merged.finish(tile.output(tensors, tile.first + row), quad);
    else merged.save(workspace[((long long)head * ROWS + tile.first + row) * SPLIT + split], quad);
#endif
  }

#if CLUSTER
  cluster_sync();
  for (unsigned i = threadIdx.x; i / QUADS * SPLIT + split < rows; i += THREADS) {
    const unsigned first = i / QUADS * SPLIT, quad = i % QUADS;
    merge<SPLIT>(inbox + first, 1, quad).finish(tile.output(tensors, tile.first + first + split), quad);
  }
#endif
}
