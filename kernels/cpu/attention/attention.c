// Attention on the CPU, for any dtype, head size and strides. A task takes a block of queries and walks their keys with an
// online softmax. Its rows pack the heads that share a KV head: row r is query r / GROUP of that group's head r % GROUP.
//
// Q, the scores and the output are kept transposed, with one row in each vector lane. The softmax then needs no reduction
// across lanes, and both products broadcast single elements of K or V, which therefore need no packing.
//
// Knobs:
//   BLOCK_M          the rows of a task
//   BLOCK_N          the keys of one step
//   TILE_M x TILE_N  the accumulators that stay in registers: rows, by keys or by columns of the output
// The solver also defines THREADS, the vector width LANES, and SCRATCH_BYTES, the size of each thread's workspace.
#include "numbers.h"
#include "attention_mask.h"
#include "threads.h"

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

#define VECTORS (TILE_M / LANES)
#define ROWS ((long)QUERIES * GROUP)
#define ROW_TILES CEIL_DIV(ROWS, BLOCK_M)
#define PADDED_N ROUND_UP(BLOCK_N, TILE_N)
#define PADDED_VALUE_DIM ROUND_UP(VALUE_DIM, TILE_N)

// TILE_M rows, which the products and the softmax take together.
typedef struct {
  float q[HEAD_DIM][TILE_M], out[PADDED_VALUE_DIM][TILE_M], largest[TILE_M], total[TILE_M];
  int query[TILE_M], head[TILE_M], first[TILE_M], end[TILE_M];
} Panel;

typedef struct {
  Panel panels[BLOCK_M / TILE_M];
  float scores[PADDED_N][TILE_M], k[PADDED_N][HEAD_DIM], v[BLOCK_N][PADDED_VALUE_DIM];
} Scratch;
_Static_assert(sizeof(Scratch) <= SCRATCH_BYTES, "the workspace is too small");
_Static_assert(TILE_M % LANES == 0 && BLOCK_M % TILE_M == 0, "a block is whole panels, and a panel is whole vectors");

typedef struct {
  const Tensors* tensors;
  char* scratch;
} Job;

// The microkernel: sums[n][row] = rescale[row] * sums[n][row] + the sum over i of scalars[n, i] * vectors[i][row].
// Without `rescale` it overwrites the sums.
INLINE void multiply_tile(float* restrict sums, const float* restrict rescale, const float* restrict scalars, long stride_n, long stride_i,
                          const float* restrict vectors, long depth) {
  Vector tile[TILE_N][VECTORS];
#pragma GCC unroll 16
  for (int n = 0; n < TILE_N; n++)
#pragma GCC unroll 8
    for (int j = 0; j < VECTORS; j++) {
      tile[n][j] = (Vector){0};
      if (rescale) tile[n][j] = ((const Vector*)rescale)[j] * ((const Vector*)sums)[n * VECTORS + j];
    }
#pragma GCC unroll 2
  for (long i = 0; i < depth; i++) {
    Vector line[VECTORS];
#pragma GCC unroll 8
    for (int j = 0; j < VECTORS; j++) line[j] = ((const Vector*)vectors)[i * VECTORS + j];
#pragma GCC unroll 16
    for (int n = 0; n < TILE_N; n++) {
#pragma GCC unroll 8
      for (int j = 0; j < VECTORS; j++) tile[n][j] += scalars[n * stride_n + i * stride_i] * line[j];
#ifndef __clang__
      __asm__ volatile("");  // without this, gcc broadcasts every scalar first and spills the accumulators
#endif
    }
  }
#pragma GCC unroll 16
  for (int n = 0; n < TILE_N; n++)
#pragma GCC unroll 8
    for (int j = 0; j < VECTORS; j++) ((Vector*)sums)[n * VECTORS + j] = tile[n][j];
}

// The rows past the last repeat it, and are not stored.
static void start_panel(Panel* restrict panel, const Tensors* t, int batch, int kv_head, long row0, int length) {
  for (int row = 0; row < TILE_M; row++) {
    const long packed = SMALLER(row0 + row, ROWS - 1);
    const int query = panel->query[row] = packed / GROUP, head = panel->head[row] = kv_head * GROUP + packed % GROUP;
    const KeyRange seen = keys_of_query(query, length);
    panel->first[row] = seen.first, panel->end[row] = seen.end;
    panel->largest[row] = -INFINITY, panel->total[row] = 0;
    for (int d = 0; d < HEAD_DIM; d++) panel->q[d][row] = SCALE * WIDEN(TypeIn, t->q[Q_OFFSET(batch, head, query, d)]);
  }
  memset(panel->out, 0, sizeof panel->out);
}

// The padding is zeroed because subnormal values that were left there would slow the products down.
static void widen_keys(Scratch* restrict scratch, const Tensors* t, int batch, int kv_head, int key0, int count) {
  const TypeIn *restrict k = t->k, *restrict v = t->v;
  for (int n = 0; n < count; n++) {
    for (int d = 0; d < HEAD_DIM; d++) scratch->k[n][d] = WIDEN(TypeIn, k[K_OFFSET(batch, kv_head, key0 + n, d)]);
    for (int c = 0; c < VALUE_DIM; c++) scratch->v[n][c] = WIDEN(TypeIn, v[V_OFFSET(batch, kv_head, key0 + n, c)]);
    for (int c = VALUE_DIM; c < PADDED_VALUE_DIM; c++) scratch->v[n][c] = 0;
  }
  memset(scratch->k + count, 0, (ROUND_UP(count, TILE_N) - count) * sizeof scratch->k[0]);
}

// Weights below 2^-100 become 0, for the same reason.
INLINE float weight_of(float difference) { return difference < -69.0f ? 0.0f : expf32(difference < -69.0f ? 0.0f : difference); }

// Turns the scores into weights, and gives the factor by which the earlier sums shrink.
static void softmax_step(Panel* restrict panel, float (*restrict scores)[TILE_M], float* restrict rescale, int key0, int count) {
  float highest[TILE_M], origin[TILE_M], total[TILE_M] = {0};
  memcpy(highest, panel->largest, sizeof highest);
  for (int n = 0; n < count; n++)
#pragma GCC unroll 1
    for (int row = 0; row < TILE_M; row++) {
      const int is_seen = (panel->first[row] <= key0 + n) & (key0 + n < panel->end[row]);
      const float score = scores[n][row];
      scores[n][row] = is_seen ? score : -INFINITY;
      highest[row] = scores[n][row] > highest[row] ? scores[n][row] : highest[row];
    }
  // A row that has seen no key yet subtracts 0, because -inf minus -inf is NaN.
  for (int row = 0; row < TILE_M; row++) origin[row] = highest[row] == -INFINITY ? 0.0f : highest[row];
  for (int n = 0; n < count; n++)
#pragma GCC unroll 1
    for (int row = 0; row < TILE_M; row++) total[row] += scores[n][row] = weight_of(scores[n][row] - origin[row]);
  for (int row = 0; row < TILE_M; row++) {
    rescale[row] = weight_of(panel->largest[row] - origin[row]);
    panel->largest[row] = highest[row], panel->total[row] = panel->total[row] * rescale[row] + total[row];
  }
}

static void attend(Panel* panel, Scratch* scratch, const Tensors* t, int batch, int key0, int count) {
  float rescale[TILE_M];
  for (int n = 0; n < count; n += TILE_N) multiply_tile(scratch->scores[n], NULL, scratch->k[n], HEAD_DIM, 1, panel->q[0], HEAD_DIM);
  for (int row = 0; HAS_BIAS && row < TILE_M; row++)
    for (int n = 0; n < count; n++) scratch->scores[n][row] += bias_of(t->bias, batch, panel->head[row], panel->query[row], key0 + n);
  softmax_step(panel, scratch->scores, rescale, key0, count);
  for (int c = 0; c < VALUE_DIM; c += TILE_N)
    multiply_tile(panel->out[c], rescale, scratch->v[0] + c, 1, PADDED_VALUE_DIM, scratch->scores[0], count);
}

static void attend_block(const void* context, long task, int thread) {
  const Job* job = context;
  const Tensors* t = job->tensors;
  Scratch* scratch = (Scratch*)(job->scratch + thread * (long)SCRATCH_BYTES);
  // Under a causal mask the last rows take longest, so they start first.
  const long row0 = (ROW_TILES - 1 - task % ROW_TILES) * BLOCK_M, rows = SMALLER(BLOCK_M, ROWS - row0);
  const int kv_head = task / ROW_TILES % KV_HEADS, batch = task / ROW_TILES / KV_HEADS;
  if (IS_PAST_ACTUAL_SIZE(*t, batch, row0)) return;
  const int length = key_length(t->kv_lengths, batch), panels = CEIL_DIV(rows, TILE_M);
  const KeyRange keys = keys_of_any_query(row0 / GROUP, (row0 + rows - 1) / GROUP, length);

  for (int p = 0; p < panels; p++) start_panel(scratch->panels + p, t, batch, kv_head, row0 + p * TILE_M, length);
  for (int key0 = keys.first; key0 < keys.end; key0 += BLOCK_N) {
    const int count = SMALLER(BLOCK_N, keys.end - key0);
    widen_keys(scratch, t, batch, kv_head, key0, count);
    for (Panel* panel = scratch->panels; panel < scratch->panels + panels; panel++) {
      const int needed = SMALLER(count, panel->end[TILE_M - 1] - key0);
      if (needed > 0 && panel->first[0] < key0 + count) attend(panel, scratch, t, batch, key0, needed);
    }
  }
  for (int at = 0; at < rows; at++) {
    const Panel* panel = scratch->panels + at / TILE_M;
    const int row = at % TILE_M;
    const float share = panel->total[row] == 0 ? 0.0f : 1.0f / panel->total[row];
    for (int c = 0; c < VALUE_DIM; c++)
      t->out[OUT_OFFSET(batch, panel->head[row], panel->query[row], c)] = NARROW(TypeOut, panel->out[c][row] * share);
  }
}

void attention(const Tensors* tensors, RunTasks run_tasks, char* workspace) {
  const Job job = {tensors, workspace + -(uintptr_t)workspace % 64};
  run_tasks(attend_block, &job, ROW_TILES * BATCH * KV_HEADS, THREADS);
}
