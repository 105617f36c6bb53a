// The bounds on attention's output, as workbench/ops/attention/reference.py computes them. It never stores the scores: a
// block takes 64 queries of one head, and walks their keys in tiles of 64 with an online softmax in f64.
#include "bounds.cuh"
#include "problem.h"

constexpr int TILE = 64, DEPTH = 32, VALUE_ROWS = 8;
// A thread's sums for more than 128 columns would not fit in registers, so a wider V takes two tasks.
constexpr int COLUMNS = smaller(ceil_div(VALUE_DIM, 16), 8), SLABS = ceil_div(VALUE_DIM, 16 * COLUMNS);

// The mask is spelled out again here, so that the check does not share attention_mask.h with the solvers.
INLINE int position_of(int query, int length) { return BOTTOM_RIGHT ? length - (QUERIES - query) : query; }
INLINE int first_key(int query, int length) { return HAS_LEFT_LIMIT ? max(position_of(query, length) - LEFT_LIMIT, 0) : 0; }
INLINE int last_key(int query, int length) { return HAS_RIGHT_LIMIT ? min(position_of(query, length) + RIGHT_LIMIT, length - 1) : length - 1; }

// A row belongs to 16 neighbouring threads.
INLINE double row_max(double x) {
  for (int distance = 8; distance; distance /= 2) x = fmax(x, __shfl_xor_sync(0xffffffff, x, distance));
  return x;
}

INLINE double row_sum(double x) {
  for (int distance = 8; distance; distance /= 2) x += __shfl_xor_sync(0xffffffff, x, distance);
  return x;
}

// Launch it with blocks of 256 threads, in a grid of any size.
extern "C" __global__ void __launch_bounds__(256) reference(const __grid_constant__ Tensors t, const __grid_constant__ Bounds bounds,
                                                            const double*) {
  __shared__ union {
    struct { double q[DEPTH][TILE + 1], k[DEPTH][TILE + 1]; } operands;
    double weights[TILE][TILE + 1];
  } shared;
  __shared__ double v[VALUE_ROWS][16 * COLUMNS];
  constexpr long long TILES = ceil_div(QUERIES, TILE), MATRICES = (long long)BATCH * HEADS;
  const int x = threadIdx.x % 16, y = threadIdx.x / 16;

  for (long long task = blockIdx.x; task < TILES * MATRICES * SLABS; task += gridDim.x) {
    const int batch = task % MATRICES / HEADS, head = task % HEADS, kv_head = head / GROUP;
    // Under a causal mask the last queries take longest, so they start first.
    const int query0 = (TILES - 1 - task / MATRICES / SLABS) * TILE, column0 = task / MATRICES % SLABS * 16 * COLUMNS;
    const int length = HAS_KV_LENGTHS ? max(0, min(t.kv_lengths[batch * KV_LENGTHS_STRIDE], KEYS)) : KEYS;
    double largest[4], total[4] = {}, sums[4][COLUMNS] = {}, squares[4][COLUMNS] = {};
    for (int i = 0; i < 4; i++) largest[i] = -INFINITY;

    const int last = last_key(min(query0 + TILE, QUERIES) - 1, length);
    for (int key0 = first_key(query0, length); key0 <= last; key0 += TILE) {
      double scores[4][4] = {};
      for (int depth0 = 0; depth0 < HEAD_DIM; depth0 += DEPTH) {
        for (int at = threadIdx.x; at < TILE * DEPTH; at += 256) {
          const int row = at / DEPTH, d = at % DEPTH;
          const bool is_inside = depth0 + d < HEAD_DIM;
          shared.operands.q[d][row] = is_inside && query0 + row < QUERIES ? widen(t.q[Q_OFFSET(batch, head, query0 + row, depth0 + d)]) : 0;
          shared.operands.k[d][row] = is_inside && key0 + row <= last ? widen(t.k[K_OFFSET(batch, kv_head, key0 + row, depth0 + d)]) : 0;
        }
        __syncthreads();
#pragma unroll 4
        for (int d = 0; d < DEPTH; d++)
          for (int i = 0; i < 4; i++)
            for (int j = 0; j < 4; j++) scores[i][j] += shared.operands.q[d][y + 16 * i] * shared.operands.k[d][x + 16 * j];
        __syncthreads();
      }

#pragma unroll
      for (int i = 0; i < 4; i++) {
        const int query = query0 + y + 16 * i;
        double highest = largest[i];
#pragma unroll
        for (int j = 0; j < 4; j++) {
          const int key = key0 + x + 16 * j;
          const bool is_seen = query < QUERIES && first_key(query, length) <= key && key <= last_key(query, length);
          const double bias = HAS_BIAS && is_seen ? widen(t.bias[BIAS_OFFSET(batch, head, query, key)]) : 0;
          scores[i][j] = !is_seen || (BIAS_IS_MASK && bias == 0) ? -INFINITY : scores[i][j] * SCALE + (BIAS_IS_MASK ? 0 : bias);
          highest = fmax(highest, scores[i][j]);
        }
        highest = row_max(highest);
        const double origin = highest == -INFINITY ? 0 : highest, rescale = exp(largest[i] - origin);
        largest[i] = highest, total[i] *= rescale;
        for (int c = 0; c < COLUMNS; c++) sums[i][c] *= rescale, squares[i][c] *= rescale * rescale;
#pragma unroll
        for (int j = 0; j < 4; j++) total[i] += shared.weights[y + 16 * i][x + 16 * j] = exp(scores[i][j] - origin);
      }

      for (int row0 = 0; row0 < TILE; row0 += VALUE_ROWS) {
        for (int at = threadIdx.x; at < VALUE_ROWS * 16 * COLUMNS; at += 256) {
          const int row = at / (16 * COLUMNS), c = at % (16 * COLUMNS), key = key0 + row0 + row;
          v[row][c] = key <= last && column0 + c < VALUE_DIM ? widen(t.v[V_OFFSET(batch, kv_head, key, column0 + c)]) : 0;
        }
        __syncthreads();
#pragma unroll 2
        for (int row = 0; row < VALUE_ROWS; row++)
          for (int i = 0; i < 4; i++)
            for (int c = 0; c < COLUMNS; c++) {
              const double weight = shared.weights[y + 16 * i][row0 + row], value = v[row][x + 16 * c];
              sums[i][c] += weight * value, squares[i][c] += (weight * weight) * (value * value);
            }
        __syncthreads();
      }
    }

#pragma unroll
    for (int i = 0; i < 4; i++) {
      const int query = query0 + y + 16 * i;
      double norm = 0;
      for (int d = x; d < HEAD_DIM && query < QUERIES; d += 16) {
        const double element = widen(t.q[Q_OFFSET(batch, head, query, d)]);
        norm += element * element;
      }
      const bool is_empty = largest[i] == -INFINITY;
      const double sum = row_sum(total[i]), share = is_empty ? 0 : 1 / sum;
      const double of_scores = bounds.step_radius * (fabs(is_empty ? 0 : largest[i]) + 4 * fabs((double)SCALE) * sqrt(row_sum(norm)) + 4);
      const double underflow = bounds.anchor_radius * sqrt(fmax(last_key(query, length) - first_key(query, length) + 1.0, 0.0)) * share;
#pragma unroll
      for (int c = 0; c < COLUMNS; c++) {
        const int column = column0 + x + 16 * c;
        const double value = sums[i][c] * share, terms = sqrt(squares[i][c]) * share;
        const double radius = (bounds.of_terms + 2 * of_scores) * terms + (bounds.of_sum + of_scores) * fabs(value) + underflow;
        if (query < QUERIES && column < VALUE_DIM) bounds.write<TypeOut>(0, OUT_START + OUT_OFFSET(batch, head, query, column), {value, radius});
      }
    }
  }
}
