// Computes each output by one loop over K that reads straight from memory. It serves convolutions of any shape, and
// pools.
//
// Knobs: a task computes BLOCK_M rows, and accumulates BLOCK_N columns of each row together.
// The solver also defines THREADS, and COMBINE, which says how the terms are reduced.
#include "epilogue.h"
#include "k_range.h"
#include "threads.h"

enum { PRODUCTS, MAXIMUM, MEAN, MEAN_INSIDE };

#define ROW_BLOCKS CEIL_DIV(M, BLOCK_M)
#define COLUMN_BLOCKS CEIL_DIV(N, BLOCK_N)

static void compute_row(const Tensors* tensors, long batch, long m, long first, long columns) {
  float acc[BLOCK_N], count = 0;
  for (long i = 0; i < columns; i++) acc[i] = COMBINE == MAXIMUM ? -INFINITY : 0.0f;
  const KRange steps = k_range_of(batch, 1);
  for (long k = steps.first; k < steps.end; k++) {
    count += A_INSIDE(batch, m, first, k);
    for (long i = 0; i < columns; i++) {
      if (!A_INSIDE(batch, m, first + i, k)) continue;
      const TypeA a = tensors->A_TENSOR[A_OFFSET(batch, m, first + i, k)];
#ifdef B_TENSOR
      if (B_INSIDE(batch, m, first + i, k)) acc[i] += read_a(a) * read_b(tensors->B_TENSOR[B_OFFSET(batch, m, first + i, k)]);
#else
      acc[i] = COMBINE == MAXIMUM ? op_max(acc[i], WIDEN(TypeA, a)) : acc[i] + WIDEN(TypeA, a);
#endif
    }
  }
  if (COMBINE == MEAN || COMBINE == MEAN_INSIDE)
    for (long i = 0; i < columns; i++) acc[i] /= COMBINE == MEAN ? (float)K : count;
  store_row_with_epilogue(tensors, acc, batch, m, first, columns);
}

static void compute_block(const void* tensors, long task, int thread) {
  (void)thread;
  const long batch = task / (ROW_BLOCKS * COLUMN_BLOCKS);
  const long first_m = task % ROW_BLOCKS * BLOCK_M, first_n = task / ROW_BLOCKS % COLUMN_BLOCKS * BLOCK_N;
  const long end = SMALLER(first_m + BLOCK_M, ACTUAL_M(*(const Tensors*)tensors));
  for (long m = first_m; m < end; m++) compute_row(tensors, batch, m, first_n, SMALLER(BLOCK_N, N - first_n));
}

void direct(const Tensors* tensors, RunTasks run_tasks, char* workspace) {
  (void)workspace;
  run_tasks(compute_block, tensors, BATCH * ROW_BLOCKS * COLUMN_BLOCKS, THREADS);
}
