// The epilogue of matmul_wgmma.cu, which each consumer warp runs for its own rows.
#pragma once
#include "wgmma_layout.cuh"

// For rows that TMA cannot reach, such as one residue's pixels: each lane moves 16 bytes at a time.
template <int COLUMNS> INLINE void store_from_shared(unsigned buffer, const Tensors& tensors, Corner corner) {
#pragma unroll
  for (int chunk = threadIdx.x % 32, i = 0; i < COLUMNS / 16; i++, chunk += 32) {
    const Index m = corner.m + chunk / (COLUMNS / 8), n = corner.n + chunk % (COLUMNS / 8) * 8;
    const uint4 words = *(const uint4*)__cvta_shared_to_generic(buffer + swizzle<2 * COLUMNS>(16 * chunk));
    if (m < M && n < N && OUT_INSIDE(corner.batch, m, n)) *(uint4*)(tensors.out + OUT_OFFSET(corner.batch, m, n)) = words;
  }
}

// Stores a warp's 16 rows. Sums 2p and 2p + 1 are in row lane / 4 + 8 (p % 2), from column 8 (p / 2) + 2 (lane % 4).
template <int COLUMNS>
INLINE void store_rows(Sum (&sums)[OWN_COLUMNS / 2], bool is_empty, const Tensors& tensors, const TensorMap& out, Corner corner,
                       int own_n, unsigned buffers, unsigned& turn) {
  // A tile with no steps is zeros. Writing those into the sums would make ptxas serialise every wgmma.
  auto sum = [&](int i) { return is_empty ? Sum(0) : sums[i]; };
  const int lane = threadIdx.x % 32;
  auto row_of = [&](int p) { return corner.m + lane / 4 + p % 2 * 8; };
  auto column_of = [&](int p) { return corner.n + p / 2 * 8 + lane % 4 * 2; };
  auto is_own = [&](int column) { return N % (BLOCK_N * CLUSTER_N) == 0 || corner.n + column >= own_n; };
  if constexpr (COLUMNS == 0) {
#pragma unroll
    for (int p = 0; p < OWN_COLUMNS / 4; p++) {
      const Sum pair[2] = {sum(2 * p), sum(2 * p + 1)};
      if (is_own(p / 4 * 16)) finish(pair, tensors, corner.batch, row_of(p), column_of(p));
    }
  } else {
    // Each warp has its own buffers and issues its own stores, so the epilogue needs no block-wide barrier.
#pragma unroll
    for (int piece = 0; piece < OWN_COLUMNS; piece += COLUMNS) {
      if (!is_own(piece)) continue;
      const unsigned buffer = buffers + turn * STORE_BYTES;
      turn ^= 1;
      if (STORES_BY_TMA && lane == 0) tma_store_wait<1>();
      __syncwarp();
#pragma unroll
      for (int column = 0; column < COLUMNS; column += 16) {
        unsigned packed[4];
#pragma unroll
        for (int i = 0; i < 4; i++) {
          const int p = (piece + column) / 4 + i;
          Real pair[2] = {(Real)sum(2 * p), (Real)sum(2 * p + 1)};
          // The store clips what lies outside, but the chain's loads must stay inside.
          apply_chain(pair, tensors, corner.batch, M % 16 ? min(row_of(p), int(M) - 1) : row_of(p),
                      N % (BLOCK_N * CLUSTER_N) ? min(column_of(p), int(N) - 2) : column_of(p));
          packed[i] = narrow_pair<TypeOut>(pair[0], pair[1]);
        }
        store_matrices(buffer + swizzle<2 * COLUMNS>(2 * (lane % 16 * COLUMNS + column + lane / 16 * 8)), packed);
      }
      if constexpr (STORES_BY_TMA) fence_for_tma();
      __syncwarp();
      if constexpr (!STORES_BY_TMA) store_from_shared<COLUMNS>(buffer, tensors, {corner.batch, corner.m, corner.n + piece});
      else if (lane == 0) tma_store(out, buffer, corner.n + piece, corner.m, OUT_OFFSET(corner.batch, 0, 0) / OUT_UNIT);
    }
  }
}

// The blocks that split K each finish some of the tile's columns. A warp sends their sums to its twins in those
// blocks, and adds up what it is sent, in the order of the senders.
INLINE void exchange(Sum (&own)[STRIPS][OWN_COLUMNS / 2], Sums& sums, bool is_empty, unsigned inbox, unsigned delivered) {
  constexpr int SHARE = OWN_COLUMNS / 2;
  auto slot = [&](int sender, int strip, int i) { return inbox + ((sender * STRIPS + strip) * SHARE + i) * 128 + threadIdx.x % 32 * 16; };
#pragma unroll
  for (int strip = 0; strip < STRIPS; strip++)
#pragma unroll
    for (int i = 0; i < BLOCK_N / 2; i += 4) {
      unsigned words[4] = {};
      if (!is_empty) memcpy(words, &sums[strip][i], 16);
      send(slot(AlongK::place(), strip, i % SHARE), delivered, AlongK::rank_of(i / SHARE), words);
    }
  if (threadIdx.x % 32 == 0) barrier_expect(delivered, INBOX_BYTES);
  barrier_wait(delivered, 0);
#pragma unroll
  for (int strip = 0; strip < STRIPS; strip++)
#pragma unroll
    for (int i = 0; i < BLOCK_N / 2; i += 4) {
      const uint4 words = *(const uint4*)__cvta_shared_to_generic(slot(i / SHARE, strip, i % SHARE));
      Sum parts[4];
      memcpy(parts, &words, 16);
#pragma unroll
      for (int j = 0; j < 4; j++) own[strip][i % SHARE + j] = i < SHARE ? parts[j] : own[strip][i % SHARE + j] + parts[j];
    }
}
