// The kernel that the row-wise operations share. It makes up to three passes over a row. The first runs the prologue,
// keeps its values in the workspace, and folds them into a total. The second, if the operation has one, sums terms that
// depend on that total. The last writes the outputs. The totals are f64.
//
// Knobs: BLOCK columns are processed together, and SPLIT tasks share each row. With a SPLIT of 1 a task makes all its
// passes at once, so the values that it keeps stay in its cache. Otherwise each pass is a round of tasks.
// The solver also defines THREADS, and REDUCES_N, which is set if a row lies along N. If not, a task takes BLOCK rows.
//
// Each operation's file defines these before it includes this one:
//   NORMALISES      whether there is an output for each element, rather than one for each row
//   HAS_SECOND_SUM  whether the second pass is made
//   START           the total of no values
// and then the functions that are declared below.
#pragma once
#include "epilogue.h"
#include "threads.h"

#define ROWS (REDUCES_N ? M : N)
#define LENGTH (REDUCES_N ? N : M)
#define SLAB (REDUCES_N ? 1 : SMALLER(BLOCK, N))  // the rows that are processed together
#define SLABS CEIL_DIV(ROWS, SLAB)
#define ACTUAL_SLABS(tensors) (REDUCES_N ? CEIL_DIV(ACTUAL_M(*(tensors)), SLAB) : SLABS)
#define LANES (REDUCES_N ? SMALLER(BLOCK, N + !N) : SLAB)  // the columns of a piece, each with its own total
#define PER_SPLIT CEIL_DIV(LENGTH, SPLIT)
// Short rows are handed out several at a time, so that a task is worth its scheduling.
#define SLABS_PER_TASK CEIL_DIV(1 << 14, (LENGTH + 1) * SLAB)

// What a row's totals become, for the later passes.
typedef struct { float centre, offset, scale; } Coefficients;

INLINE double first_term(float x);
INLINE double combine(double a, double b);
INLINE Coefficients coefficients_of(double first, double second);  // the second pass gets them with a `second` of 0
#if HAS_SECOND_SUM
INLINE float second_term(float* kept, Coefficients row);           // it may replace the kept value
#else
#define second_term(kept, row) 0
#endif
INLINE float output_of(float kept, Coefficients row);              // with one output for each row, `kept` is 0

typedef struct { double first[SLAB], second[SLAB]; } Totals;

typedef struct {
  const Tensors* tensors;
  Totals* totals;  // SPLIT for each slab
  float* kept;     // LENGTH by SLAB for each thread or, when tasks share rows, for each slab
} Job;

// The positions from `first` to `end` of the `rows` rows from `row`.
typedef struct { long row, rows, first, end; float* kept; } Work;

INLINE Work work_of(long slab, long split, float* kept) {
  const long row = slab * SLAB, rows = ROWS % SLAB ? SMALLER(SLAB, ROWS - row) : SLAB;
  return (Work){row, rows, SMALLER(split * PER_SPLIT, LENGTH), SMALLER((split + 1) * PER_SPLIT, LENGTH), kept};
}

// Loops over the pieces of a task. A piece is `count` columns from (m, n). Its column i belongs to the task's row
// i % SLAB, and is kept at `work.kept[at * SLAB + i]`.
#define FOR_EACH_PIECE(work)                                                                            \
  for (long at = work.first, m, n, count; m = REDUCES_N ? work.row : at, n = REDUCES_N ? at : work.row, \
            count = REDUCES_N ? SMALLER(LANES, work.end - at) : work.rows, (void)m, (void)n, at < work.end; \
       at += REDUCES_N ? LANES : 1)

#if defined(__clang__)
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

// The anchor's operand at (m, n). It also stores the values that are further outputs.
INLINE float run_prologue(const Tensors* tensors, long m, long n) {
  (void)m, (void)n;
#define LOAD_INPUT(name, type, offset, ...) const float name = widen_##type(tensors->name[offset]);
  FOR_EACH_PROLOGUE_INPUT(LOAD_INPUT)
  FOR_EACH_PROLOGUE_STEP(STEP)
#define STORE_SAVED(name, value, type, offset, ...) tensors->name[offset] = narrow_##type(value);
  FOR_EACH_SAVED(STORE_SAVED)
  return PROLOGUE_RESULT;
}

INLINE void first_pass(const Tensors* shared, Work work, Totals* totals) {
  const Tensors tensors = *shared;  // a local copy, which no store can alias
  double lanes[LANES];
  for (long i = 0; i < LANES; i++) lanes[i] = START;
  FOR_EACH_PIECE(work) {
    INDEPENDENT
    for (long i = 0; i < count; i++) {
      const float x = run_prologue(&tensors, m, n + i);
      if (NORMALISES) work.kept[at * SLAB + i] = x;
      lanes[i] = combine(lanes[i], first_term(x));
    }
  }
  for (long width = LANES; width > SLAB; width = CEIL_DIV(width, 2))
    for (long i = 0; i < width / 2; i++) lanes[i] = combine(lanes[i], lanes[i + CEIL_DIV(width, 2)]);
  for (long i = 0; i < SLAB; i++) totals->first[i] = lanes[i], totals->second[i] = 0;
}

// Combines the totals of the SPLIT parts of each row.
INLINE void finish_totals(Coefficients* rows, const Totals* parts, int has_second) {
  for (long i = 0; i < SLAB; i++) {
    double first = START, second = 0;
    for (long split = 0; split < SPLIT; split++) {
      first = combine(first, parts[split].first[i]);
      if (has_second) second += parts[split].second[i];
    }
    rows[i] = coefficients_of(first, second);
  }
}

INLINE void second_pass(Work work, Totals* parts, long split) {
  Coefficients rows[SLAB];
  finish_totals(rows, parts, 0);
  double lanes[LANES] = {0};
  FOR_EACH_PIECE(work) {
    INDEPENDENT
    for (long i = 0; i < count; i++) lanes[i] += second_term(&work.kept[at * SLAB + i], rows[REDUCES_N ? 0 : i]);
  }
  for (long width = LANES; width > SLAB; width = CEIL_DIV(width, 2))
    for (long i = 0; i < width / 2; i++) lanes[i] += lanes[i + CEIL_DIV(width, 2)];
  for (long i = 0; i < SLAB; i++) parts[split].second[i] = lanes[i];
}

INLINE void last_pass(const Tensors* tensors, Work work, const Totals* parts) {
  Coefficients rows[SLAB];
  finish_totals(rows, parts, HAS_SECOND_SUM);
  if (!NORMALISES) work.end = work.first + 1;  // the outputs are one piece
  float outputs[LANES];
  FOR_EACH_PIECE(work) {
    for (long i = 0; i < count; i++) outputs[i] = output_of(NORMALISES ? work.kept[at * SLAB + i] : 0, rows[REDUCES_N ? 0 : i]);
    store_row_with_epilogue(tensors, outputs, 0, m, n, count);
  }
}

static void whole_rows(const void* context, long task, int thread) {
  const Job* job = context;
  for (long slab = task * SLABS_PER_TASK; slab < SMALLER((task + 1) * SLABS_PER_TASK, ACTUAL_SLABS(job->tensors)); slab++) {
    const Work work = work_of(slab, 0, job->kept + NORMALISES * thread * LENGTH * SLAB);
    Totals totals[SPLIT];
    first_pass(job->tensors, work, totals);
    if (HAS_SECOND_SUM) second_pass(work, totals, 0);
    last_pass(job->tensors, work, totals);
  }
}

#define SPLIT_PASS(name, call)                                                        \
  static void name(const void* context, long task, int thread) {                      \
    (void)thread;                                                                     \
    const Job* job = context;                                                         \
    const long slab = task / SPLIT, split = task % SPLIT;                             \
    const Work work = work_of(slab, split, job->kept + NORMALISES * slab * LENGTH * SLAB); \
    Totals* parts = job->totals + slab * SPLIT;                                       \
    call;                                                                             \
  }
SPLIT_PASS(first_of_part, first_pass(job->tensors, work, parts + split))
SPLIT_PASS(second_of_part, second_pass(work, parts, split))
SPLIT_PASS(last_of_part, if (NORMALISES || split == 0) last_pass(job->tensors, work, parts))

void rows(const Tensors* tensors, RunTasks run_tasks, char* workspace) {
  Totals* totals = (Totals*)(workspace + -(uintptr_t)workspace % 64);
  const Job job = {tensors, totals, (float*)(totals + (SPLIT > 1) * SLABS * SPLIT)};
  const long slabs = ACTUAL_SLABS(tensors);
  if (SPLIT == 1) {
    run_tasks(whole_rows, &job, CEIL_DIV(slabs, SLABS_PER_TASK), THREADS);
  } else {
    run_tasks(first_of_part, &job, slabs * SPLIT, THREADS);
    if (HAS_SECOND_SUM) run_tasks(second_of_part, &job, slabs * SPLIT, THREADS);
    run_tasks(last_of_part, &job, slabs * SPLIT, THREADS);
  }
}
