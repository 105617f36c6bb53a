// Rotary embedding. A thread loads both columns of VECTOR pairs, so each element is read once. It turns the same pairs
// of ROWS rows, because otherwise the angles would take as many loads as x.
//
// Knobs: THREADS, VECTOR and ROWS. rotary.h describes the other defines.
#define COHERENT_LOADS 1
#include "epilogue.cuh"
#include "dependent_launch.cuh"
#include "rotary.h"

// Of a row's threads, the first TURNING rotate and the others pass a vector through.
constexpr Count TURNING = PAIRS / VECTOR, PER_ROW = TURNING + (N - ROTARY_DIM) / VECTOR;
constexpr Count ROW_GROUPS = ceil_div(M, ROWS);

static_assert(PAIRS % VECTOR == 0 && N % VECTOR == 0, "the halves and the rest of a row are whole vectors");

// A thread has two vectors of a row, one after the other in its registers.
using Columns = Accumulator[2 * VECTOR];
INLINE Index start_of(int vector, Index pair) { return INTERLEAVED ? 2 * pair + vector * VECTOR : pair + vector * PAIRS; }
INLINE int first_of(int pair) { return INTERLEAVED ? 2 * pair : pair; }
INLINE int second_of(int pair) { return INTERLEAVED ? 2 * pair + 1 : VECTOR + pair; }

template <long long STRIDE, int ALIGN, class Locator> INLINE void load_angles(Columns& angles, Index pair, Locator address_of) {
  if constexpr (PAIRS_SHARE_ANGLES) {
    Accumulator shared[VECTOR];
    load_vector<STRIDE, ALIGN, VECTOR>(shared, address_of(pair), true);
#pragma unroll
    for (int i = 0; i < VECTOR; i++) angles[first_of(i)] = angles[second_of(i)] = shared[i];
  } else {
#pragma unroll
    for (int v = 0; v < 2; v++) load_vector<STRIDE, ALIGN, VECTOR>(angles + v * VECTOR, address_of(start_of(v, pair)), true);
  }
}

INLINE void turn(const Tensors& tensors, Index batch, Index first_m, Index pair) {
  const Index last_m = ACTUAL_M(tensors) - 1;
  Columns cos, sin;
  Accumulator x[ROWS][2][VECTOR];
  // Clamping instead of branching lets every load be in flight before the first store.
#pragma unroll
  for (int i = 0; i < 2 * ROWS; i++) LOAD_OPERAND(A, x[i / 2][i % 2], batch, min(first_m + i / 2, last_m), start_of(i % 2, pair), 0);
  load_angles<COS_ALONG_N>(cos, pair, [&](Index n) { return tensors.COS_TENSOR + COS_OFFSET(batch, n); });
  load_angles<SIN_ALONG_N>(sin, pair, [&](Index n) { return tensors.SIN_TENSOR + SIN_OFFSET(batch, n); });
#pragma unroll
  for (int row = 0; row < ROWS; row++) {
    auto at = [&](int i) -> Accumulator& { return x[row][i / VECTOR][i % VECTOR]; };
#pragma unroll
    for (int i = 0; i < VECTOR; i++) {
      const int a = first_of(i), b = second_of(i);
      const Accumulator first = at(a), second = at(b);
      at(a) = first * cos[a] - second * sin[a];
      at(b) = second * cos[b] + first * sin[b];
    }
#pragma unroll
    for (int v = 0; v < 2; v++) store_with_epilogue(x[row][v], tensors, batch, first_m + row, start_of(v, pair));
  }
}

INLINE void pass_through(const Tensors& tensors, Index batch, Index first_m, Index n) {
  Accumulator x[ROWS][VECTOR];
#pragma unroll
  for (int row = 0; row < ROWS; row++) LOAD_OPERAND(A, x[row], batch, min(first_m + row, ACTUAL_M(tensors) - 1), n, 0);
#pragma unroll
  for (int row = 0; row < ROWS; row++) store_with_epilogue(x[row], tensors, batch, first_m + row, n);
}

extern "C" __global__ void __launch_bounds__(THREADS) rotary(const Tensors tensors) {
  pdl_launch_dependents();
  const Count thread = (Count)blockIdx.x * THREADS + threadIdx.x, in_row = thread % PER_ROW, group = thread / PER_ROW;
  const Index batch = M_FIRST ? group / ROW_GROUPS : group % BATCH, first_m = (M_FIRST ? group % ROW_GROUPS : group / BATCH) * ROWS;
  const bool is_real = group < BATCH * ROW_GROUPS && (!SIZE_VARIES || (batch < ACTUAL_BATCH(tensors) && first_m < ACTUAL_M(tensors)));
  // A small problem's time is its latency, so the angles start on their way from DRAM while the previous kernel runs.
  if (BATCH * M <= 4096 && is_real && in_row < TURNING) {
    prefetch_to_l2(tensors.COS_TENSOR + COS_OFFSET(batch, in_row * VECTOR * (TABLE_WIDTH / PAIRS)));
    prefetch_to_l2(tensors.SIN_TENSOR + SIN_OFFSET(batch, in_row * VECTOR * (TABLE_WIDTH / PAIRS)));
  }
  pdl_wait();
  if (!is_real) return;
  if (ROTARY_DIM == N || in_row < TURNING) turn(tensors, batch, first_m, in_row * VECTOR);
  else pass_through(tensors, batch, first_m, in_row * VECTOR + PAIRS);
}
