// Rotary embedding. A task turns ROWS rows, a stretch of CHUNK pairs at a time.
//
// Knobs: ROWS and THREADS. rotary.h describes the other defines.
#include "epilogue.h"
#include "rotary.h"
#include "threads.h"

#define CHUNK 128
#define X(n) WIDEN(TypeA, tensors->A_TENSOR[A_OFFSET(batch, m, n, 0)])
#define COS(n) WIDEN(TypeCos, tensors->COS_TENSOR[COS_OFFSET(batch, PAIRS_SHARE_ANGLES ? pair : n)])
#define SIN(n) WIDEN(TypeSin, tensors->SIN_TENSOR[SIN_OFFSET(batch, PAIRS_SHARE_ANGLES ? pair : n)])

static void turn_row(const Tensors* tensors, long batch, long m) {
  Accumulator results[2 * CHUNK];
  for (long first = 0; first < PAIRS; first += CHUNK) {
    const long count = SMALLER(CHUNK, PAIRS - first);
    for (long i = 0; i < count; i++) {
      const long pair = first + i, a = INTERLEAVED ? 2 * pair : pair, b = INTERLEAVED ? a + 1 : a + PAIRS;
      results[INTERLEAVED ? 2 * i : i] = X(a) * COS(a) - X(b) * SIN(a);
      results[INTERLEAVED ? 2 * i + 1 : count + i] = X(b) * COS(b) + X(a) * SIN(b);
    }
    store_row_with_epilogue(tensors, results, batch, m, INTERLEAVED ? 2 * first : first, count);
    store_row_with_epilogue(tensors, results + count, batch, m, INTERLEAVED ? 2 * first + count : first + PAIRS, count);
  }
  for (long first = ROTARY_DIM; first < N; first += CHUNK) {
    const long count = SMALLER(CHUNK, N - first);
    for (long i = 0; i < count; i++) results[i] = X(first + i);
    store_row_with_epilogue(tensors, results, batch, m, first, count);
  }
}

static void turn_rows(const void* context, long task, int thread) {
  (void)thread;
  const Tensors* tensors = context;
  const long batch = ACTUAL_BATCH(*tensors), m = ACTUAL_M(*tensors);
  for (long row = task * ROWS; row < SMALLER((task + 1) * ROWS, batch * m); row++)
    turn_row(tensors, M_FIRST ? row / m : row % batch, M_FIRST ? row % m : row / batch);
}

void rotary(const Tensors* tensors, RunTasks run_tasks, char* workspace) {
  (void)workspace;
  run_tasks(turn_rows, tensors, CEIL_DIV(ACTUAL_BATCH(*tensors) * ACTUAL_M(*tensors), ROWS), THREADS);
}
