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

constexpr int TILE_ROWS = smaller(BLOCK_M, ROWS), TILE_PARTIALS = TILE_ROWS * PARTIALS_IN_ROW;

static_assert(WARPS_N * TILE_PARTIALS * sizeof(Partial) <= SHARED_BYTES, "the warps' partials must fit in shared memory");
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

// Writes an array with the axes (warp along the keys, row of the tile, column / 8).
INLINE void write_partials(Partial* partials, const Accumulators& acc) {
  const int warp = threadIdx.x / 32;
  for_each_row(warp / WARPS_N * WARP_M, [&](int strip, int half, int row) {
    const float sum = acc.softmax[strip].total(half);
    if (row >= TILE_ROWS) return;
    Partial* const first = partials + warp % WARPS_N * TILE_PARTIALS + row * PARTIALS_IN_ROW;
#pragma unroll
    for (int i = 0; i < PARTIALS_IN_ROW; i++) {
      *(float2*)&first[i].values[lane_column()] = {acc.out[strip][4 * i + 2 * half], acc.out[strip][4 * i + 2 * half + 1]};
      if (threadIdx.x % 4 == i % 4) first[i].shift = acc.softmax[strip].shift[half], first[i].sum = sum;
    }
  });
}

extern "C" __global__ void CLUSTER_DIMS __launch_bounds__(THREADS, 1)
    attention_decode(const Tensors tensors, Partial* workspace, long long prefetched_keys) {
  extern __shared__ __align__(128) char shared_memory[];
  const int split = blockIdx.x % SPLIT, head = blockIdx.x / SPLIT / ROW_TILES;
  const RowTile tile = {head / KV_HEADS, head % KV_HEADS, int(blockIdx.x / SPLIT % ROW_TILES) * BLOCK_M};
  pdl_launch_dependents();
  if (prefetched_keys) prefetch_keys(tensors, tile, split, prefetched_keys);
  pdl_wait();
  const int length = key_length(tensors.kv_lengths, tile.batch);
  const KeyRange keys = share_of(tile.keys(length), split);

  Accumulators acc;
  attend(acc, tensors, tile, keys, length, __cvta_generic_to_shared(shared_memory));

  Partial* const partials = (Partial*)shared_memory;
  write_partials(partials, acc);
  __syncthreads();
  const int count = min(TILE_ROWS, ROWS - tile.first) * PARTIALS_IN_ROW;
  auto target = [&](int i) { return tile.output(tensors, tile.first + i / PARTIALS_IN_ROW) + i % PARTIALS_IN_ROW * 8; };
  for (int i = threadIdx.x; i < count; i += THREADS) {
    Partial merged = partials[i];
#pragma unroll
    for (int warp = 1; warp < WARPS_N; warp++) merged.merge(partials[warp * TILE_PARTIALS + i]);
    if constexpr (SPLIT == 1) merged.store(target(i));
    else if constexpr (CLUSTER) partials[i] = merged;
    else workspace[split * PARTIALS_IN_SPLIT + ((long long)head * ROWS + tile.first) * PARTIALS_IN_ROW + i] = merged;
  }

#if CLUSTER
  cluster_sync();
  constexpr int AT_ONCE = THREADS / MERGE_LANES;
  for (int first = split * AT_ONCE; first < count; first += SPLIT * AT_ONCE) {
    const int i = first + threadIdx.x / MERGE_LANES;
    Partial merged = merge_splits([&](int rank) { return *(const Partial*)__cluster_map_shared_rank(partials + min(i, count - 1), rank); });
    if (i < count && threadIdx.x % MERGE_LANES == 0) merged.store(target(i));
  }
  // A block's shared memory must outlive its peers' reads. This arrival publishes nothing, so it need not wait for the stores.
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
  cluster_wait();
#endif
}
