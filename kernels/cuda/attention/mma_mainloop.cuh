// The main loop of attention_mma.cu and attention_decode.cu: mma.sync, fed by a cp.async pipeline.
//
// The query heads that share a KV head are packed into one matrix, so that they share its tiles of K and V. Row r of
// that matrix is query r / GROUP of head r % GROUP. A block takes BLOCK_M rows, and BLOCK_N keys in each step. Each of
// its warps takes WARP_M of those rows and WARP_N of those keys. STAGES tiles of K, and of V, are in shared memory.
// With Q_IN_REGISTERS a warp reads its part of Q only once. A kernel that IS_MEMORY_BOUND starts each step's copies
// before its first product, and not after. MMA_SHAPE and MMA_TYPES are for mma.cuh.
#pragma once
#include "scores.cuh"
#include "mma.cuh"
#include "mma_tiles.cuh"

constexpr int ROWS = QUERIES * GROUP, ROW_TILES = ceil_div(ROWS, BLOCK_M);
constexpr int WARPS_M = BLOCK_M / WARP_M, WARPS_N = BLOCK_N / WARP_N, THREADS = 32 * WARPS_M * WARPS_N;
constexpr int STRIPS = WARP_M / 16;  // a strip is the 16 rows of one mma.sync
// Whether a step can hold keys that some row does not see.
constexpr bool HAS_EDGES = HAS_LEFT_LIMIT || HAS_RIGHT_LIMIT || HAS_KV_LENGTHS || KEYS % BLOCK_N != 0 || SPLIT > 1;

static_assert(WARP_M % 16 == 0 && WARP_N % 16 == 0, "a warp's tile is made of 16 by 16 fragments");
static_assert(BLOCK_M % WARP_M == 0 && BLOCK_N % WARP_N == 0, "the warps' tiles must tile the block's");

using TileQ = SharedTile<BLOCK_M, HEAD_DIM, THREADS>;
using TileK = SharedTile<BLOCK_N, HEAD_DIM, THREADS>;
using TileV = SharedTile<BLOCK_N, VALUE_DIM, THREADS>;
constexpr int STAGE_BYTES = TileK::BYTES + TileV::BYTES;
static_assert(TileQ::BYTES + STAGES * STAGE_BYTES <= SHARED_BYTES, "Q and the stages must fit in shared memory");

// The shuffle tells the compiler that the value is the same in all lanes, so branches on it cannot diverge.
INLINE int warp_index() { return __shfl_sync(0xffffffff, threadIdx.x / 32, 0); }

// The packed rows of one block.
struct RowTile {
  int batch, kv_head, first;

  INLINE int head(unsigned row) const { return kv_head * GROUP + row % GROUP; }
  static INLINE int query(unsigned row) { return min(row, ROWS - 1) / GROUP; }  // padding repeats the last query
  INLINE TypeOut* output(const Tensors& tensors, int row) const { return tensors.out + OUT_OFFSET(batch, head(row), query(row), 0); }

  // The keys that the block must visit. The first is even, so that a bias can be read in pairs.
  INLINE KeyRange keys(int length) const {
    const KeyRange seen = keys_of_any_query(query(first), query(first + BLOCK_M - 1), length);
    return {seen.first & ~1, seen.end};
  }
};

// What a warp has summed so far. The output is not yet divided by the sum of the weights.
struct Accumulators {
  OnlineSoftmax<HAS_BIAS, true> softmax[STRIPS];
  float out[STRIPS][TileV::COLUMNS / 2] = {};
};

// Adds to the 16 columns of a strip that start at `column`.
template <int COUNT> INLINE void mma_16x16(float (&strip)[COUNT], int column, const unsigned (&a)[4], const unsigned (&b)[4]) {
  mma(reinterpret_cast<float(&)[4]>(strip[column / 2]), a, b[0], b[1]);
  mma(reinterpret_cast<float(&)[4]>(strip[column / 2 + 4]), a, b[2], b[3]);
}

// A warp's rows of Q.
struct Queries {
  unsigned tile;
  unsigned fragments[TileQ::COLUMNS / 16][STRIPS][4];

  INLINE void load(int column) {
#pragma unroll
    for (int strip = 0; strip < STRIPS; strip++) TileQ::load_a(fragments[column / 16][strip], tile, 16 * strip, column);
  }

  INLINE void multiply(float (&scores)[STRIPS][WARP_N / 2], unsigned k_tile) {
#pragma unroll
    for (int i = 0; i < STRIPS * WARP_N / 2; i++) scores[i % STRIPS][i / STRIPS] = 0;
#pragma unroll
    for (int column = 0; column < TileQ::COLUMNS; column += 16) {
      if constexpr (!Q_IN_REGISTERS) load(column);
#pragma unroll
      for (int key = 0; key < WARP_N; key += 16) {
        unsigned k[4];
        TileK::load_b(k, k_tile, key, column);
#pragma unroll
        for (int strip = 0; strip < STRIPS; strip++) mma_16x16(scores[strip], key, fragments[column / 16][strip], k);
      }
    }
  }
};

INLINE void add_weighted_values(Accumulators& acc, float (&scores)[STRIPS][WARP_N / 2], unsigned v_tile) {
  float factors[STRIPS][2];
  bool has_moved = false;
#pragma unroll
  for (int strip = 0; strip < STRIPS; strip++) {
    acc.softmax[strip].move_shifts(scores[strip], SCALE, factors[strip]);
    has_moved |= factors[strip][0] != 1 || factors[strip][1] != 1;
  }
  if (__any_sync(0xffffffff, has_moved)) {
#pragma unroll
    for (int strip = 0; strip < STRIPS; strip++) scale_rows(acc.out[strip], factors[strip]);
  }

  // No branch follows, so the compiler can spread the exponentials among the products.
  unsigned weights[STRIPS][WARP_N / 16][4];
#pragma unroll
  for (int strip = 0; strip < STRIPS; strip++) {
    acc.softmax[strip].exponentiate(scores[strip], SCALE, factors[strip]);
    pack_weights<TypeIn>(weights[strip], scores[strip]);
  }
#pragma unroll
  for (int key = 0; key < WARP_N; key += 16)
#pragma unroll
    for (int column = 0; column < TileV::COLUMNS; column += 16) {
      unsigned v[4];
      TileV::load_b_transposed(v, v_tile, key, column);
#pragma unroll
      for (int strip = 0; strip < STRIPS; strip++) mma_16x16(acc.out[strip], column, weights[strip][key / 16], v);
    }
}

// Calls `visit(strip, half, row)` for each row of which this lane holds a part.
template <class Visit> INLINE void for_each_row(int first_row, Visit visit) {
#pragma unroll
  for (int strip = 0; strip < STRIPS; strip++)
#pragma unroll
    for (int half = 0; half < 2; half++) visit(strip, half, first_row + 16 * strip + 8 * half + lane_row());
}

// Attends to `keys`, which are some of a sequence's `length`. On return, the whole block is done with shared memory.
INLINE void attend(Accumulators& acc, const Tensors& tensors, RowTile tile, KeyRange keys, int length, unsigned shared) {
  const unsigned stages = shared + TileQ::BYTES;
  const TypeIn* const k = tensors.k + K_OFFSET(tile.batch, tile.kv_head, 0, 0);
  const TypeIn* const v = tensors.v + V_OFFSET(tile.batch, tile.kv_head, 0, 0);
  // Rows past the last key become zeros. Memory there may hold NaN, which a weight of 0 would not cancel.
  auto copy_k = [&](int stage, int key) {
    TileK::copy(stages + stage * STAGE_BYTES, HAS_EDGES ? keys.end - key : key < keys.end ? BLOCK_N : 0,
                [&](int line, int column, int step) { return opaque(k + K_OFFSET(0, 0, key + line, column)) + step * K_STRIDE_ROW; });
  };
  auto copy_v = [&](int stage, int key) {
    TileV::copy(stages + stage * STAGE_BYTES + TileK::BYTES, HAS_EDGES ? keys.end - key : key < keys.end ? BLOCK_N : 0,
                [&](int line, int column, int step) { return opaque(v + V_OFFSET(0, 0, key + line, column)) + step * V_STRIDE_ROW; });
  };
  // With one stage, V arrives during the first product and the next K during the second.
  constexpr int AHEAD = STAGES == 1 ? 1 : STAGES - 1;
  auto start_step = [&](int stage, int key) {
    copy_k(stage, key);
    if constexpr (STAGES > 1) copy_v(stage, key);
    cp_async_commit();
  };

  TileQ::copy(shared, ROWS % BLOCK_M == 0 ? BLOCK_M : ROWS - tile.first, [&](int line, int column, int step) {
    const int row = tile.first + line + step;
    return tensors.q + Q_OFFSET(tile.batch, tile.head(row), tile.query(row), column);
  });
  cp_async_commit();
#pragma unroll
  for (int stage = 0; stage < AHEAD; stage++) start_step(stage, keys.first + stage * BLOCK_N);

  const int warp = warp_index(), warp_m = warp / WARPS_N * WARP_M, warp_n = warp % WARPS_N * WARP_N;
  const int first_row = tile.first + warp_m, first_query = tile.query(first_row), last_query = tile.query(first_row + WARP_M - 1);
  const KeyRange visited = keys_of_any_query(first_query, last_query, length), unmasked = keys_of_every_query(first_query, last_query, length);
  const int visited_end = first_row < ROWS ? min(visited.end, keys.end) : 0, unmasked_end = min(unmasked.end, keys.end);

  Queries queries;
  queries.tile = shared + warp_m * TileQ::PITCH;
  if constexpr (Q_IN_REGISTERS) {
    cp_async_wait<AHEAD>();
    __syncthreads();
#pragma unroll
    for (int column = 0; column < TileQ::COLUMNS; column += 16) queries.load(column);
  }

  int stage = 0;
#pragma unroll 1
  for (int block_key = keys.first; block_key < keys.end; block_key += BLOCK_N) {
    const int key = block_key + warp_n;
    const bool has_work = (!HAS_EDGES && ROWS % BLOCK_M == 0) || (key < visited_end && (!HAS_LEFT_LIMIT || key + WARP_N > visited.first));
    const unsigned k_tile = stages + stage * STAGE_BYTES;
    float scores[STRIPS][WARP_N / 2];

    cp_async_wait<AHEAD - 1>();
    __syncthreads();  // after this, every thread's copy has arrived and the previous step's tiles are free
    if constexpr (STAGES == 1) copy_v(0, block_key), cp_async_commit();
    else if (IS_MEMORY_BOUND) start_step(stage == 0 ? STAGES - 1 : stage - 1, block_key + AHEAD * BLOCK_N);
    if (has_work) queries.multiply(scores, k_tile + warp_n * TileK::PITCH);
    if constexpr (STAGES == 1) cp_async_wait<0>(), __syncthreads();
    if (STAGES == 1 || !IS_MEMORY_BOUND) start_step(stage == 0 ? STAGES - 1 : stage - 1, block_key + AHEAD * BLOCK_N);
    stage = stage == STAGES - 1 ? 0 : stage + 1;
    if (!has_work) continue;

    if constexpr (HAS_BIAS)
      for_each_row(first_row, [&](int strip, int half, int row) {
        add_bias_row<true>(scores[strip], half, tensors.bias + BIAS_OFFSET(tile.batch, tile.head(row), tile.query(row), 0), key);
      });
    if (HAS_EDGES && (key + WARP_N > unmasked_end || (HAS_LEFT_LIMIT && key < unmasked.first)))
      for_each_row(first_row, [&](int strip, int half, int row) {
        const KeyRange seen = keys_of_query(tile.query(row), length);
        mask_row<HAS_LEFT_LIMIT>(scores[strip], half, seen.first - key, (SPLIT > 1 ? min(seen.end, keys.end) : seen.end) - key);
      });
    add_weighted_values(acc, scores, k_tile + TileK::BYTES + warp_n * TileV::PITCH);
  }
  cp_async_wait<0>();
  __syncthreads();
}
