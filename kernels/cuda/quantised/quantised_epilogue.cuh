// The end of a tile in matmul_quantised.cu: adding up the parts of K, the fused operations, and the stores.
#pragma once
#include "quantised_weights.cuh"

// A quad is four consecutive accumulators: two tokens of the thread's first row, and the same two of its second.
constexpr int STRIP_QUADS = BLOCK_M / 8, QUADS = OWN_STRIPS * STRIP_QUADS;

// The epilogue takes this many quads at a time. It loads their inputs before it stores any, so that they share one wait.
constexpr int QUADS_AT_ONCE = !HAS_EPILOGUE ? 1 : CONSUMERS > 2 || REAL_IS_F64 ? 4 : 8;

// Stores `count` quads, which are the `first` and every STRIDE-th after it. `read(i)` gives the sums of the i-th. A warp
// stores 16 adjacent columns of a token at a time, which is a whole sector of a 16-bit output.
template <int STRIDE, class Reader>
INLINE void store_quads(Reader read, int first, int count, const Tensors& tensors, const Tile& tile, int first_strip) {
  constexpr int WIDTH = N % 2 ? 1 : 2, PIECES = 2 / WIDTH;
  auto quad = [&](int i) { return first + min(i, count - 1) * STRIDE; };
  auto row = [&](int i, int token) { return tile.m + quad(i) % STRIP_QUADS * 8 + Index(threadIdx.x % 4) * 2 + token; };
  auto column = [&](int i, int piece) { return tile.n + 64 * (first_strip + quad(i) / STRIP_QUADS) + column_in_strip() + piece; };
  Real results[QUADS_AT_ONCE][2][PIECES][WIDTH];
#pragma unroll
  for (int i = 0; i < QUADS_AT_ONCE; i++) {
    const float4 sums = read(min(i, count - 1));
#pragma unroll
    for (int token = 0; token < 2; token++) {
      const float upper = (token ? sums.y : sums.x) * (1 / UNIT), lower = (token ? sums.w : sums.z) * (1 / UNIT);
      results[i][token][0][0] = swaps_columns() ? lower : upper;
      results[i][token][PIECES - 1][WIDTH - 1] = swaps_columns() ? upper : lower;
      // Positions are clamped, because a branch would make each load wait for the one before.
#pragma unroll
      for (int piece = 0; piece < PIECES; piece++)
        apply_epilogue(results[i][token][piece], tensors, tile.batch, M_MULTIPLE % BLOCK_M ? min(row(i, token), ACTUAL_M(tensors) - 1) : row(i, token),
                       N % BLOCK_N ? min(column(i, piece), N - WIDTH) : column(i, piece));
    }
  }
#pragma unroll
  for (int i = 0; i < QUADS_AT_ONCE; i++)
#pragma unroll
    for (int token = 0; token < 2; token++)
#pragma unroll
      for (int piece = 0; piece < PIECES; piece++)
        if (i < count && (M_MULTIPLE % BLOCK_M == 0 || row(i, token) < ACTUAL_M(tensors)) && (N % BLOCK_N == 0 || column(i, piece) < N))
          store_outputs(results[i][token][piece], tensors, tile.batch, row(i, token), column(i, piece));
}

// It orders no writes, so it does without the fence of cluster_sync.
INLINE void wait_for_cluster() { asm volatile("barrier.cluster.arrive.relaxed;\nbarrier.cluster.wait;" ::: "memory"); }

// The blocks that split K own the quads in rotation. Each sends every quad to its owner, into the memory of the stages,
// and then sums what it has received in the order of the senders' ranks, so the result is deterministic.
INLINE void reduce_and_store(Accumulators& acc, unsigned shared, const Tensors& tensors, const Tile& tile, int first_strip) {
  constexpr int QUAD_BYTES = 16 * TEAM_THREADS;
  static_assert(CLUSTER_K == 1 || ceil_div(QUADS, CLUSTER_K) * CLUSTER_K * QUAD_BYTES <= BARRIERS, "the partial sums must fit in shared memory");
  const unsigned inbox = shared + 16 * thread_in_team(), barrier = shared + REDUCTION_BARRIER;
  const int owned = (QUADS + CLUSTER_K - 1 - cluster_rank()) / CLUSTER_K;
  if (threadIdx.x == 128) mbarrier_expect_bytes(barrier, owned * (CLUSTER_K - 1) * QUAD_BYTES);
  wait_for_cluster();  // every block has finished with its stages
#pragma unroll
  for (int quad = 0; quad < QUADS; quad++) {
    unsigned words[4];
    memcpy(words, &acc[quad / STRIP_QUADS][quad % STRIP_QUADS * 4], 16);
    const unsigned slot = inbox + (quad / CLUSTER_K * CLUSTER_K + cluster_rank()) * QUAD_BYTES;
    if (quad % CLUSTER_K == cluster_rank()) in_shared<uint4>(slot) = {words[0], words[1], words[2], words[3]};
    else dsmem_store_async(slot, barrier, quad % CLUSTER_K, words);
  }
  mbarrier_wait(barrier, 0);
#pragma unroll(QUADS_AT_ONCE > 1 ? 1 : 4)
  for (int first = 0; first < owned; first += QUADS_AT_ONCE) {
    auto total = [&](int i) {
      float4 sums = {};
#pragma unroll
      for (int sender = 0; sender < CLUSTER_K; sender++) {
        const float4 part = in_shared<float4>(inbox + ((first + i) * CLUSTER_K + sender) * QUAD_BYTES);
        sums.x += part.x, sums.y += part.y, sums.z += part.z, sums.w += part.w;
      }
      return sums;
    };
    store_quads<CLUSTER_K>(total, first * CLUSTER_K + cluster_rank(), min(owned - first, QUADS_AT_ONCE), tensors, tile, first_strip);
  }
}

INLINE void store_tile(Accumulators& acc, unsigned shared, const Tensors& tensors, const Tile& tile, int first_strip) {
  if constexpr (CLUSTER_K > 1) {
    reduce_and_store(acc, shared, tensors, tile, first_strip);
  } else {
#pragma unroll
    for (int first = 0; first < QUADS; first += QUADS_AT_ONCE) {
      auto own = [&](int i) {
        const float* sums = &acc[(first + i) / STRIP_QUADS][(first + i) % STRIP_QUADS * 4];
        return float4{sums[0], sums[1], sums[2], sums[3]};
      };
      store_quads<1>(own, first, smaller(QUADS - first, QUADS_AT_ONCE), tensors, tile, first_strip);
    }
  }
}

// Gives the first team the sums of both teams' accumulators. Adding in place would make ptxas serialise every wgmma.
INLINE void join_teams(Accumulators& sums, const Accumulators& acc, unsigned shared, int team) {
  auto slot = [&](int i) -> float4& { return in_shared<float4>(shared + TEAM_BUFFER + 4 * i * TEAM_THREADS + 16 * thread_in_team()); };
  auto wait_for_both = [] { asm volatile("bar.sync 1, %0;" ::"n"(2 * TEAM_THREADS) : "memory"); };
#pragma unroll
  for (int i = 0; i < BLOCK_M / 2; i += 4)
    if (team == 1) slot(i) = {acc[0][i], acc[0][i + 1], acc[0][i + 2], acc[0][i + 3]};
  wait_for_both();
#pragma unroll
  for (int i = 0; i < BLOCK_M / 2; i += 4) {
    const float4 other = team == 0 ? slot(i) : float4{};
    sums[0][i] = acc[0][i] + other.x, sums[0][i + 1] = acc[0][i + 1] + other.y;
    sums[0][i + 2] = acc[0][i + 2] + other.z, sums[0][i + 3] = acc[0][i + 3] + other.w;
  }
  wait_for_both();  // the buffer is free for the next tile
}
