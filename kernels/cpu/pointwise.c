// A pointwise chain. The problem is BATCH rows of N elements, N being the output's contiguous run.
// Knobs: a thread takes about BLOCK elements at a time, as ROWS rows by COLUMNS columns.
#include "chain.h"
#include "threads.h"

#define COLUMNS SMALLER(N, (long)BLOCK)
#define ROWS (BLOCK / COLUMNS)
#define BLOCKS_PER_ROW CEIL_DIV(N, COLUMNS)

static void compute_block(const void* tensors, long task, int thread) {
  (void)thread;
  const long first_row = task / BLOCKS_PER_ROW * ROWS, first = task % BLOCKS_PER_ROW * COLUMNS;
  for (long row = first_row; row < SMALLER(first_row + ROWS, BATCH); row++)
    finish_row(tensors, NULL, row, 0, first, SMALLER(COLUMNS, N - first));
}

void pointwise(const Tensors* tensors, RunTasks run_tasks, char* workspace) {
  (void)workspace;
  run_tasks(compute_block, tensors, CEIL_DIV(BATCH, ROWS) * BLOCKS_PER_ROW, THREADS);
}
