// The epilogue of matmul_wgmma.cu, which each consumer runs for its own strips.
#pragma once
#include "wgmma_schedule.cuh"

static_assert(STORE_COLUMNS > 0 || !STORES_BY_TMA, "TMA stores only from shared memory");

// Copies a store buffer to rows that no tensor map describes, such as the pixels of one residue of a strided gradient,
// or rows of an odd length. Each lane moves STORE_WIDTH bytes at a time, and neighbouring lanes write one row.
template <int ROWS, int COLUMNS> INLINE void store_from_shared(unsigned buffer, const Tensors& tensors, Origin origin) {
  using Chunk = typename BitsOf<STORE_WIDTH>::Type;
  constexpr int ROW_BYTES = COLUMNS * sizeof(TypeOut), CHUNKS = ROW_BYTES / STORE_WIDTH;  // in a row
#pragma unroll 8
  for (int chunk = threadIdx.x % 32, i = 0; i < ROWS * CHUNKS / 32; i++, chunk += 32) {
    const Index m = origin.m + chunk / CHUNKS, n = origin.n + chunk % CHUNKS * (COLUMNS / CHUNKS);
    const Chunk bits = *(const Chunk*)__cvta_shared_to_generic(buffer + swizzle<ROW_BYTES>(STORE_WIDTH * chunk));
    if (m < ACTUAL_M(tensors) && n < N && OUT_INSIDE(origin.batch, m, n)) *(Chunk*)(tensors.out + OUT_OFFSET(origin.batch, m, n)) = bits;
  }
}

template <int ROWS, int COLUMNS> INLINE void store_buffer(unsigned buffer, const Tensors& tensors, const TensorMap& out, Origin origin) {
  if constexpr (!STORES_BY_TMA) {
    store_from_shared<ROWS, COLUMNS>(buffer, tensors, origin);
  } else if (threadIdx.x % 32 == 0) {
    const int outer = OUT_OFFSET(origin.batch, 0, 0) / OUT_OUTER_STRIDE;
    if constexpr (STREAMS_OUT) tma_store_streaming(out, buffer, origin.n, origin.m, outer);
    else tma_store(out, buffer, origin.n, origin.m, outer);
  }
}

// Applies the epilogue to values that are to be staged. The store skips whatever lies outside the output, but the
// epilogue's loads do not, so they are clamped.
template <int COUNT> INLINE void apply_clamped(Real (&values)[COUNT], const Tensors& tensors, int batch, int m, int n, const Accumulator* seconds) {
  if constexpr (N % COUNT == 0) {
    constexpr bool IS_RAGGED = M_MULTIPLE % (SWAPS ? BLOCK_M * CLUSTER_M : 16);
    apply_epilogue(values, tensors, batch, IS_RAGGED ? min(m, int(ACTUAL_M(tensors)) - 1) : m,
                   N % (TILE_N * CLUSTER_N) ? min(n, int(N) - COUNT) : n, seconds);
  } else {
#pragma unroll
    for (int i = 0; i < COUNT; i++) apply_clamped((Real(&)[1])values[i], tensors, batch, m, n + i, seconds + i);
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
          apply_clamped(pair, tensors, origin.batch, row_of(p), column_of(p), seconds);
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
      store_buffer<16, COLUMNS>(buffer, tensors, out, {origin.batch, origin.m, origin.n + piece});
    }
  }
}

// Stores a warpgroup's strip of 64 columns, from swapped operands. Accumulators 2p and 2p + 1 are then in the warp's
// column lane / 4 + 8 (p % 2), starting at row 8 (p / 2) + 2 (lane % 4).
template <int COLUMNS, class Out = TypeOut>
INLINE void store_swapped(OwnAccumulators& acc, bool is_empty, const Tensors& tensors, const TensorMap& out, Origin origin,
                          int own_m, int warp, unsigned buffers, unsigned& buffer_index) {
  auto value = [&](int i) { return is_empty ? Accumulator(0) : acc[i]; };
  const int lane = threadIdx.x % 32;
  auto row_of = [&](int i) { return origin.m + i / 4 * 8 + lane % 4 * 2 + i % 2; };
  auto column_of = [&](int i) { return origin.n + warp % 4 * 16 + i / 2 % 2 * 8 + lane / 4; };
  auto is_own = [&](int row) { return M_MULTIPLE % (BLOCK_M * CLUSTER_M) == 0 || origin.m + row >= own_m; };
  if constexpr (COLUMNS == 0) {
#pragma unroll
    for (int i = 0; i < OWN_COLUMNS / 2; i++) {
      const Accumulator one[1] = {value(i)};
      if (is_own(i / 4 * 8)) store_with_epilogue(one, tensors, origin.batch, row_of(i), column_of(i));
    }
  } else {
    // A warp has only 32 bytes of each row. The warpgroup therefore stages 32 rows together, and each warp stores 8.
    static_assert(COLUMNS == 64 && sizeof(Out) == 2 && 32 * 128 == 4 * STORE_BUFFER_BYTES, "the pieces must fit the buffers");
#pragma unroll
    for (int piece = 0; piece < OWN_COLUMNS; piece += 32) {
      const unsigned buffer = buffers + buffer_index * 4 * STORE_BUFFER_BYTES;
      buffer_index ^= 1;
#pragma unroll
      for (int row = 0; row < 32 && piece + row < OWN_COLUMNS; row += 16) {
        unsigned packed[4] = {};
#pragma unroll
        for (int p = 0; p < 4 && piece + row + p / 2 * 8 < OWN_COLUMNS; p++) {
          const int i = (piece + row) / 2 + 2 * p;
          Real upper[1] = {(Real)value(i)}, lower[1] = {(Real)value(i + 1)};
          apply_clamped(upper, tensors, origin.batch, row_of(i), column_of(i), nullptr);
          apply_clamped(lower, tensors, origin.batch, row_of(i + 1), column_of(i), nullptr);
          packed[p] = narrow_pair<Out>(upper[0], lower[0]);
        }
        stmatrix<true>(buffer + swizzle<128>((row + lane / 16 * 8 + lane % 8) * 128 + warp % 4 * 32 + lane / 8 % 2 * 16), packed);
      }
      if constexpr (STORES_BY_TMA) {
        fence_proxy_async();
        if (lane == 0) tma_store_wait<0>();  // so the barrier also frees the other buffer
      }
      asm volatile("bar.sync %0, 128;" ::"r"(STORE_BARRIERS + warp / 4) : "memory");
      if (const int row = piece + warp % 4 * 8; row < OWN_COLUMNS && is_own(row))
        store_buffer<8, COLUMNS>(buffer + warp % 4 * 1024, tensors, out, {origin.batch, origin.m + row, origin.n});
    }
  }
}
