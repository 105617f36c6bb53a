// Fused pointwise operations with no anchor. The problem is BATCH rows of N elements, where N is the contiguous extent
// of the output.
//
// Knobs: a task computes about BLOCK elements, as ROWS rows of COLUMNS columns.
#include "epilogue.h"
#include "threads.h"

#define COLUMNS SMALLER(N, (long)BLOCK)
#define ROWS (BLOCK / COLUMNS)
#define BLOCKS_PER_ROW CEIL_DIV(N, COLUMNS)

static void compute_block(const void* tensors, long task, int thread) {
  (void)thread;
  const long first_row = task / BLOCKS_PER_ROW * ROWS, first = task % BLOCKS_PER_ROW * COLUMNS;
  for (long row = first_row; row < SMALLER(first_row + ROWS, ACTUAL_BATCH(*(const Tensors*)tensors)); row++)
    store_row_with_epilogue(tensors, NULL, row, 0, first, SMALLER(COLUMNS, N - first));
}

void pointwise(const Tensors* tensors, RunTasks run_tasks, char* workspace) {
  (void)workspace;
  run_tasks(compute_block, tensors, CEIL_DIV(ACTUAL_BATCH(*tensors), ROWS) * BLOCKS_PER_ROW, THREADS);
}
