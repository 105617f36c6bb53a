// Each output is one loop over K, straight from memory: a convolution of any shape, or a pool.
// Knobs: a thread takes BLOCK_M rows at a time, and sums BLOCK_N columns of each together.
// From the solver: THREADS; COMBINE, how the terms are joined.
#include "chain.h"
#include "depth.h"
#include "threads.h"

enum { PRODUCTS, MAXIMUM, MEAN, MEAN_INSIDE };

#define ROW_BLOCKS CEIL_DIV(M, BLOCK_M)
#define COLUMN_BLOCKS CEIL_DIV(N, BLOCK_N)

static void compute_row(const Tensors* tensors, long batch, long m, long first, long columns) {
  float totals[BLOCK_N], count = 0;
  for (long i = 0; i < columns; i++) totals[i] = COMBINE == MAXIMUM ? -INFINITY : 0.0f;
  const Steps steps = steps_of(batch, 1);
  for (long k = steps.first; k < steps.end; k++) {
    count += A_INSIDE(batch, m, first, k);
    for (long i = 0; i < columns; i++) {
      if (!A_INSIDE(batch, m, first + i, k)) continue;
      const TypeA a = tensors->A_TENSOR[A_OFFSET(batch, m, first + i, k)];
#ifdef B_TENSOR
      if (B_INSIDE(batch, m, first + i, k)) totals[i] += read_a(a) * read_b(tensors->B_TENSOR[B_OFFSET(batch, m, first + i, k)]);
#else
      totals[i] = COMBINE == MAXIMUM ? op_max(totals[i], WIDEN(TypeA, a)) : totals[i] + WIDEN(TypeA, a);
#endif
    }
  }
  if (COMBINE == MEAN || COMBINE == MEAN_INSIDE)
    for (long i = 0; i < columns; i++) totals[i] /= COMBINE == MEAN ? (float)K : count;
  finish_row(tensors, totals, batch, m, first, columns);
}

static void compute_block(const void* tensors, long task, int thread) {
  (void)thread;
  const long batch = task / (ROW_BLOCKS * COLUMN_BLOCKS);
  const long first_m = task % ROW_BLOCKS * BLOCK_M, first_n = task / ROW_BLOCKS % COLUMN_BLOCKS * BLOCK_N;
  for (long m = first_m; m < SMALLER(first_m + BLOCK_M, M); m++) compute_row(tensors, batch, m, first_n, SMALLER(BLOCK_N, N - first_n));
}

void direct(const Tensors* tensors, RunTasks run_tasks, char* workspace) {
  (void)workspace;
  run_tasks(compute_block, tensors, BATCH * ROW_BLOCKS * COLUMN_BLOCKS, THREADS);
}
