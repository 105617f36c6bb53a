// Which tiles, and which of their steps along K, each cluster of matmul_wgmma.cu computes.
#pragma once
#include "tile_order.cuh"
#include "wgmma_layout.cuh"

struct Origin { int batch, m, n; };

// A block computes `steps` of the tile at `start`, but stores only the part from `own` onwards. The two differ at a
// ragged edge.
struct Work { Origin start, own; KRange steps; };

INLINE int count_of(KRange steps) { return steps.end - steps.first; }

// TMA takes longer to zero-fill a row than to load one. A tile that would cross the edge is therefore shifted back
// inside, where it overlaps its neighbour.
template <int TILE, int CLUSTERED, int MULTIPLE> INLINE int shifted_inside(int start, unsigned size) {
  const int last = (size + MULTIPLE - 1) / MULTIPLE * MULTIPLE - TILE;
  return size % (TILE * CLUSTERED) ? min(start, max(last, 0)) : start;
}

INLINE unsigned cluster_rows(const Tensors& tensors) {
  return ((unsigned)ACTUAL_M(tensors) + BLOCK_M * CLUSTER_M - 1) / (BLOCK_M * CLUSTER_M);
}

// This block's share of the steps, when the blocks of a cluster split K.
INLINE KRange own_k_range(int batch) {
  const KRange all = k_range_of(batch, BLOCK_K);
  const unsigned count = all.end - all.first, part = AlongK::index();
  return {all.first + Index(count * part / CLUSTER_K), all.first + Index(count * (part + 1) / CLUSTER_K)};
}

INLINE Work whole_tile(unsigned index, const Tensors& tensors) {
  const Tile tile = tile_at<CLUSTER_ROWS, CLUSTER_COLUMNS, ceil_div(GROUP_M, CLUSTER_M)>(index, cluster_rows(tensors));
  const int m = (tile.row * CLUSTER_M + AlongM::index()) * BLOCK_M, n = (tile.column * CLUSTER_N + AlongN::index()) * TILE_N;
  // A shift is a multiple of what the epilogue stores at a time, and keeps an MN-major tile aligned to cache lines.
  constexpr int MULTIPLE_M = SWAPS ? 8 : A_K_MAJOR ? 16 : 64, LEAST_N = B_K_MAJOR && !SWAPS ? 16 : 64;
  constexpr int MULTIPLE_N = STORE_COLUMNS > LEAST_N ? STORE_COLUMNS : LEAST_N;
  return {{tile.batch, shifted_inside<BLOCK_M, CLUSTER_M, MULTIPLE_M>(m, ACTUAL_M(tensors)),
           shifted_inside<TILE_N, CLUSTER_N, MULTIPLE_N>(n, N)},
          {tile.batch, m, n}, own_k_range(tile.batch)};
}

// Cluster c does the jobs c, c + clusters, and so on, up to `end`. A job is normally the tile of that number.
//
// With stream-K, the steps of the last wave's tiles are laid end to end and cut into an equal share for each of
// `sharers` clusters. A share is at most a tile long, so it is one job or two. The later job is done first. If it
// stops short of its tile's end, the cluster leaves its sums for the one that ends the tile, which needs them last.
struct Schedule {
  static constexpr unsigned STEPS = ceil_div(K, BLOCK_K);
  unsigned cluster = blockIdx.x / CLUSTER_SIZE, clusters = gridDim.x / CLUSTER_SIZE, end, whole_tiles, sharers, shared_steps;

  INLINE explicit Schedule(const Tensors& tensors) {
    end = whole_tiles = ACTUAL_BATCH(tensors) * cluster_rows(tensors) * CLUSTER_COLUMNS;
    if constexpr (STREAM_K) {
      const unsigned left = end % clusters;
      end = whole_tiles = end - left, sharers = min(clusters, left * MOST_SHARES), shared_steps = left * STEPS;
      if (cluster < sharers) end += clusters * (1 + (share_start(cluster) / STEPS < (share_start(cluster + 1) - 1) / STEPS));
    }
  }

  INLINE unsigned share_start(unsigned sharer) const {
    return sharer * (shared_steps / sharers) + sharer * (shared_steps % sharers) / sharers;
  }

  INLINE Work work_of(unsigned job, const Tensors& tensors) const {
    if (!STREAM_K) return whole_tile(job, tensors);
    unsigned tile = job;
    KRange steps = {0, STEPS};
    if (job >= whole_tiles) {
      const int first = share_start(cluster), last = share_start(cluster + 1) - 1;
      const int nth = (job - whole_tiles < clusters ? last : first) / STEPS, before = nth * STEPS;
      tile = whole_tiles + nth, steps = {max(first - before, 0), min(last + 1 - before, int(STEPS))};
    }
    Work work = whole_tile(tile, tensors);
    work.steps = steps;
    return work;
  }
};
