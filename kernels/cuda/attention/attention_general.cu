// Attention in f32 arithmetic on any GPU, for any dtype, head size and strides. A block keeps a tile of queries in shared
// memory and walks their keys with an online softmax. Its rows pack the heads that share a KV head: row r is query
// r / GROUP of that group's head r % GROUP.
//
// Knobs:
//   BLOCK_M  the rows of a block
//   BLOCK_N  the keys of one step
//   THREADS  each 16 of them share BLOCK_M * 16 / THREADS rows
// The solver also defines SHARED_BYTES.
#include "dependent_launch.cuh"
#include "attention_mask.h"

constexpr int TILE_M = BLOCK_M * 16 / THREADS, TILE_N = BLOCK_N / 16;
constexpr long long ROWS = (long long)QUERIES * GROUP, ROW_TILES = ceil_div(ROWS, BLOCK_M);
// A thread's columns of the output are VECTORS runs of WIDTH, so that it can read V in wide loads.
constexpr int WIDTH = VALUE_DIM > 32 ? 4 : VALUE_DIM > 16 ? 2 : 1, VECTORS = ceil_div(VALUE_DIM, 16 * WIDTH);
constexpr int DEPTH = ceil_div(HEAD_DIM, 8) * 8, V_PITCH = VECTORS * 16 * WIDTH;
// A pitch that is an odd multiple of 16 bytes puts the same column of neighbouring rows in different banks.
constexpr int QK_PITCH = DEPTH + 4, P_PITCH = BLOCK_N + 4;

// K and V take turns in one buffer, which leaves room for more blocks.
struct Shared {
  float q[BLOCK_M * QK_PITCH], p[BLOCK_M * P_PITCH], kv[BLOCK_N * (QK_PITCH > V_PITCH ? QK_PITCH : V_PITCH)];
};
static_assert(sizeof(Shared) <= SHARED_BYTES, "the launch gives too little shared memory");
static_assert(TILE_M >= 1 && BLOCK_N % 16 == 0, "each thread needs a row and a key");

template <int COUNT> struct alignas(4 * COUNT) Floats { float at[COUNT]; };
template <int COUNT> INLINE Floats<COUNT> read(const float* first) { return *(const Floats<COUNT>*)first; }

// Neighbouring threads follow the axis that is contiguous in global memory.
template <int TILE_ROWS, int COLUMNS, int PITCH, bool ALONG_ROWS, class Element> INLINE void load_tile(float* tile, Element element) {
#pragma unroll 8
  for (int at = threadIdx.x; at < TILE_ROWS * COLUMNS; at += THREADS) {
    const int row = ALONG_ROWS ? at % TILE_ROWS : at / COLUMNS, column = ALONG_ROWS ? at / TILE_ROWS : at % COLUMNS;
    tile[row * PITCH + column] = element(row, column);
  }
}

INLINE float row_max(float x) {
  for (int distance = 8; distance; distance /= 2) x = fmaxf(x, __shfl_xor_sync(0xffffffff, x, distance));
  return x;
}

INLINE float row_sum(float x) {
  for (int distance = 8; distance; distance /= 2) x += __shfl_xor_sync(0xffffffff, x, distance);
  return x;
}

extern "C" __global__ void __launch_bounds__(THREADS) attention_general(const __grid_constant__ Tensors t) {
  extern __shared__ float4 memory[];
  Shared& shared = *(Shared*)memory;
  const int x = threadIdx.x % 16, y = threadIdx.x / 16 * TILE_M;
  // Under a causal mask the last rows take longest, so they start first.
  const long long row0 = (ROW_TILES - 1 - blockIdx.x % ROW_TILES) * BLOCK_M;
  const int kv_head = blockIdx.x / ROW_TILES % KV_HEADS, batch = blockIdx.x / ROW_TILES / KV_HEADS;
  if (IS_PAST_ACTUAL_SIZE(t, batch, row0)) return;
  const int rows = min(ROWS - row0, (long long)BLOCK_M), query0 = row0 / GROUP, member0 = row0 % GROUP;
  // The rows past the last repeat it, and are not stored.
  const auto query_of = [&](int row) { return query0 + (member0 + min(row, rows - 1)) / GROUP; };
  const auto head_of = [&](int row) { return kv_head * GROUP + (member0 + min(row, rows - 1)) % GROUP; };
  pdl_launch_dependents();
  pdl_wait();
  const int length = key_length(t.kv_lengths, batch);
  const KeyRange keys = keys_of_any_query(query0, query_of(BLOCK_M - 1), length);

  load_tile<BLOCK_M, DEPTH, QK_PITCH, Q_STRIDE_ROW == 1>(shared.q, [&](int row, int d) {
    return d < HEAD_DIM ? widen(t.q[Q_OFFSET(batch, head_of(row), query_of(row), d)]) : 0.0f;
  });
  float largest[TILE_M], total[TILE_M] = {}, out[TILE_M][VECTORS * WIDTH] = {};
  for (int i = 0; i < TILE_M; i++) largest[i] = -INFINITY;

  for (int key0 = keys.first; key0 < keys.end; key0 += BLOCK_N) {
    load_tile<BLOCK_N, DEPTH, QK_PITCH, K_STRIDE_ROW == 1>(shared.kv, [&](int key, int d) {
      return key0 + key < keys.end && d < HEAD_DIM ? widen(t.k[K_OFFSET(batch, kv_head, key0 + key, d)]) : 0.0f;
    });
    __syncthreads();
    float scores[TILE_M][TILE_N] = {};
#pragma unroll 2
    for (int d = 0; d < DEPTH; d += 4) {
      Floats<4> k[TILE_N];
      for (int j = 0; j < TILE_N; j++) k[j] = read<4>(shared.kv + (x + 16 * j) * QK_PITCH + d);
#pragma unroll
      for (int i = 0; i < TILE_M; i++) {
        const Floats<4> q = read<4>(shared.q + (y + i) * QK_PITCH + d);
        for (int e = 0; e < 4; e++)
          for (int j = 0; j < TILE_N; j++) scores[i][j] += q.at[e] * k[j].at[e];
      }
    }
    __syncthreads();

    // V past the last key must read as zeros, since its memory may hold NaN, and 0 * NaN is NaN.
    load_tile<BLOCK_N, V_PITCH, V_PITCH, V_STRIDE_ROW == 1>(shared.kv, [&](int key, int column) {
      return key0 + key < keys.end && column < VALUE_DIM ? widen(t.v[V_OFFSET(batch, kv_head, key0 + key, column)]) : 0.0f;
    });
#pragma unroll
    for (int i = 0; i < TILE_M; i++) {
      const int query = query_of(y + i);
      const KeyRange seen = keys_of_query(query, length);
      float highest = largest[i];
#pragma unroll
      for (int j = 0; j < TILE_N; j++) {
        const int key = key0 + x + 16 * j;
        const bool is_seen = seen.first <= key && key < seen.end;
        scores[i][j] = is_seen ? scores[i][j] * SCALE + bias_of(t.bias, batch, head_of(y + i), query, key) : -INFINITY;
        highest = fmaxf(highest, scores[i][j]);
      }
      highest = row_max(highest);
      // A row that has seen no key yet subtracts 0, because -inf minus -inf is NaN.
      const float origin = highest == -INFINITY ? 0.0f : highest, rescale = __expf(largest[i] - origin);
      largest[i] = highest, total[i] *= rescale;
#pragma unroll
      for (int c = 0; c < VECTORS * WIDTH; c++) out[i][c] *= rescale;
#pragma unroll
      for (int j = 0; j < TILE_N; j++) total[i] += shared.p[(y + i) * P_PITCH + x + 16 * j] = __expf(scores[i][j] - origin);
    }
    __syncthreads();

#pragma unroll 1
    for (int key = 0; key < BLOCK_N; key += 4) {
      Floats<4> p[TILE_M];
#pragma unroll
      for (int i = 0; i < TILE_M; i++) p[i] = read<4>(shared.p + (y + i) * P_PITCH + key);
#pragma unroll
      for (int e = 0; e < 4; e++)
#pragma unroll
        for (int c = 0; c < VECTORS; c++) {
          const Floats<WIDTH> v = read<WIDTH>(shared.kv + (key + e) * V_PITCH + (16 * c + x) * WIDTH);
#pragma unroll
          for (int i = 0; i < TILE_M; i++)
            for (int w = 0; w < WIDTH; w++) out[i][c * WIDTH + w] += p[i].at[e] * v.at[w];
        }
    }
    __syncthreads();
  }

#pragma unroll
  for (int i = 0; i < TILE_M; i++) {
    const float sum = row_sum(total[i]), share = sum == 0 ? 0.0f : 1.0f / sum;
#pragma unroll
    for (int c = 0; c < VECTORS * WIDTH; c++) {
      const int column = (c / WIDTH * 16 + x) * WIDTH + c % WIDTH;
      if (y + i < rows && column < VALUE_DIM)
        t.out[OUT_OFFSET(batch, head_of(y + i), query_of(y + i), column)] = narrow<TypeOut>(out[i][c] * share);
    }
  }
}
