// The epilogue of matmul_wgmma.cu, which each consumer warp runs for its own rows.
#pragma once
#include "wgmma_layout.cuh"

static_assert(STORE_COLUMNS > 0 || !STORES_BY_TMA, "TMA stores only from shared memory");

// Copies a store buffer to rows that no tensor map describes, such as the pixels of one residue of a strided gradient.
// Each lane moves 16 bytes at a time.
template <int COLUMNS> INLINE void store_from_shared(unsigned buffer, const Tensors& tensors, Origin origin) {
  constexpr int CHUNKS = COLUMNS * sizeof(TypeOut) / 16;  // in a row
#pragma unroll
  for (int chunk = threadIdx.x % 32, i = 0; i < CHUNKS / 2; i++, chunk += 32) {
    const Index m = origin.m + chunk / CHUNKS, n = origin.n + chunk % CHUNKS * (COLUMNS / CHUNKS);
    const uint4 words = *(const uint4*)__cvta_shared_to_generic(buffer + swizzle<16 * CHUNKS>(16 * chunk));
    if (m < ACTUAL_M(tensors) && n < N && OUT_INSIDE(origin.batch, m, n)) *(uint4*)(tensors.out + OUT_OFFSET(origin.batch, m, n)) = words;
  }
}

// Stores a warp's 16 rows. In wgmma's layout, accumulators 2p and 2p + 1 are in row lane / 4 + 8 (p % 2), starting at
// column 8 (p / 2) + 2 (lane % 4).
template <int COLUMNS, class Out = TypeOut, int BYTES = sizeof(Out)>
INLINE void store_rows(OwnAccumulators& acc, bool is_empty, const Tensors& tensors, const TensorMap& out, Origin origin,
                       int own_n, unsigned buffers, unsigned& buffer_index) {
  // A tile with no steps is all zeros. They are substituted here, because ptxas serialises every wgmma if ordinary
  // instructions write to the accumulators.
  auto value = [&](int i) { return is_empty ? Accumulator(0) : acc[i]; };
  auto second = [&](int i) { return value((B_COUNT - 1) * OWN_COLUMNS / 2 + i); };
  const int lane = threadIdx.x % 32;
  auto row_of = [&](int p) { return origin.m + lane / 4 + p % 2 * 8; };
  auto column_of = [&](int p) { return origin.n + p / 2 * 8 + lane % 4 * 2; };
  auto is_own = [&](int column) { return N % (TILE_N * CLUSTER_N) == 0 || origin.n + column >= own_n; };
  if constexpr (COLUMNS == 0) {
#pragma unroll
    for (int p = 0; p < OWN_COLUMNS / 4; p++) {
      const Accumulator pair[2] = {value(2 * p), value(2 * p + 1)}, seconds[2] = {second(2 * p), second(2 * p + 1)};
      if (is_own(p / 4 * 16)) store_with_epilogue(pair, tensors, origin.batch, row_of(p), column_of(p), seconds);
    }
  } else {
    // Each warp has its own buffers and issues its own stores, so the epilogue needs no block-wide barrier.
    static_assert(OWN_COLUMNS % COLUMNS == 0 && 16 * COLUMNS * sizeof(TypeOut) <= STORE_BUFFER_BYTES, "the pieces must fit the buffers");
#pragma unroll
    for (int piece = 0; piece < OWN_COLUMNS; piece += COLUMNS) {
      if (!is_own(piece)) continue;
      const unsigned buffer = buffers + buffer_index * STORE_BUFFER_BYTES;
      buffer_index ^= 1;
      if (STORES_BY_TMA && lane == 0) tma_store_wait<1>();
      __syncwarp();
#pragma unroll
      for (int column = 0; column < COLUMNS; column += 16) {
        [[maybe_unused]] unsigned packed[4];
#pragma unroll
        for (int i = 0; i < 4; i++) {
          const int p = (piece + column) / 4 + i;
          Real pair[2] = {(Real)value(2 * p), (Real)value(2 * p + 1)};
          const Accumulator seconds[2] = {second(2 * p), second(2 * p + 1)};
          // The store skips whatever lies outside the output, but the epilogue's loads do not, so they are clamped.
          apply_epilogue(pair, tensors, origin.batch, M_MULTIPLE % 16 ? min(row_of(p), int(ACTUAL_M(tensors)) - 1) : row_of(p),
                         N % (TILE_N * CLUSTER_N) ? min(column_of(p), int(N) - 2) : column_of(p), seconds);
          if constexpr (BYTES == 2) {
            packed[i] = narrow_pair<Out>(pair[0], pair[1]);
          } else {  // stmatrix takes only 16-bit elements
            const int at = (lane / 4 + i % 2 * 8) * COLUMNS + column + i / 2 * 8 + lane % 4 * 2;
            Out* const target = (Out*)__cvta_shared_to_generic(buffer + swizzle<BYTES * COLUMNS>(BYTES * at));
            const Accumulator sums[2] = {value(2 * p), value(2 * p + 1)};
            if constexpr (HAS_EPILOGUE) store_vector<1, 2, 2>(target, pair);
            else store_vector<1, 2, 2>(target, sums);
          }
        }
        if constexpr (BYTES == 2) stmatrix(buffer + swizzle<2 * COLUMNS>(2 * (lane % 16 * COLUMNS + column + lane / 16 * 8)), packed);
      }
      if constexpr (STORES_BY_TMA) fence_proxy_async();
      __syncwarp();
      if constexpr (!STORES_BY_TMA) store_from_shared<COLUMNS>(buffer, tensors, {origin.batch, origin.m, origin.n + piece});
      else if (lane == 0) tma_store(out, buffer, origin.n + piece, origin.m, OUT_OFFSET(origin.batch, 0, 0) / OUT_OUTER_STRIDE);
    }
  }
}

// Reduces the accumulators of the blocks that split K, through distributed shared memory. Each block stores OWN_COLUMNS
// of the tile. A warp sends every block that block's columns, and then adds up what it has received. It adds in the
// order of the senders' ranks, so the result is deterministic.
INLINE void reduce_across_cluster(OwnAccumulators (&own)[STRIPS], Accumulators& acc, bool is_empty, unsigned buffer,
                                  unsigned barrier) {
  constexpr int PER_PRODUCT = OWN_COLUMNS / 2, SHARE = B_COUNT * PER_PRODUCT;
  static_assert(CLUSTER_K == 1 || DSMEM_BUFFER_BYTES == 32 * sizeof(Accumulators), "the barrier waits for exactly one warp's accumulators");
  auto slot = [&](int sender, int strip, int i) { return buffer + ((sender * STRIPS + strip) * SHARE + i) * 128 + threadIdx.x % 32 * 16; };
#pragma unroll
  for (int strip = 0; strip < STRIPS; strip++)
#pragma unroll
    for (int i = 0; i < BLOCK_N / 2; i += 4) {
      unsigned words[4] = {};
      if (!is_empty) memcpy(words, &acc[strip][i], 16);
      const int product = i / (TILE_N / 2), owner = i / PER_PRODUCT % CLUSTER_K;
      dsmem_store_async(slot(AlongK::index(), strip, product * PER_PRODUCT + i % PER_PRODUCT), barrier, AlongK::rank_of(owner), words);
    }
  if (threadIdx.x % 32 == 0) mbarrier_expect_bytes(barrier, DSMEM_BUFFER_BYTES);
  mbarrier_wait(barrier, 0);
#pragma unroll
  for (int strip = 0; strip < STRIPS; strip++)
#pragma unroll
    for (int i = 0; i < BLOCK_N / 2; i += 4) {
      const uint4 words = *(const uint4*)__cvta_shared_to_generic(slot(i / SHARE, strip, i % SHARE));
      Accumulator partial[4];
      memcpy(partial, &words, 16);
#pragma unroll
      for (int j = 0; j < 4; j++) own[strip][i % SHARE + j] = i < SHARE ? partial[j] : own[strip][i % SHARE + j] + partial[j];
    }
}
