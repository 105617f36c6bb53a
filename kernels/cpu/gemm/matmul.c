// Matmul and convolution in three levels of tiles, for any shape, layout and dtype. Packing the operands converts them
// to the accumulator's type, and also gathers a convolution's pixels.
//
// Knobs:
//   BLOCK_M x BLOCK_N  the block of the output that one task computes
//   TILE_M x TILE_N    the tile of accumulators that stays in registers
//   BLOCK_K            how much of K is packed at a time
// The solver also defines THREADS, the vector width LANES, and SCRATCH_ELEMENTS, the size of each thread's workspace.
// A gated matmul's two Bs are packed as one of B_COLUMNS columns, which come from each in turn.
#include "epilogue.h"
#include "k_range.h"
#include "threads.h"

typedef Accumulator Vector __attribute__((vector_size(sizeof(Accumulator) * LANES), aligned(4), may_alias));

#define VECTORS (TILE_N / LANES)
#define B_COLUMNS (B_COUNT * N)
enum {
  PADDED_M = ROUND_UP(BLOCK_M, TILE_M),
  PADDED_N = ROUND_UP(BLOCK_N, TILE_N),
  // The extra cache line keeps rows whose length is a power of two out of each other's cache sets.
  ROW_PITCH = ROUND_UP(BLOCK_K, 16) + 16,
  ACC_PITCH = ROUND_UP(PADDED_N, 16) + 16,
  // The inner loop only broadcasts single elements of A, so A is packed along whichever axis is contiguous. An image is
  // packed along its channels, because computing a pixel's address is the costly part.
  A_ALONG_K = A_K_MAJOR || (A_CONTIGUOUS_K > 1 && A_CONTIGUOUS_K < K),
  PACKED_A_M = A_ALONG_K ? ROW_PITCH : 1,
  PACKED_A_K = A_ALONG_K ? 1 : TILE_M,
};
#define PACKED_B_AT ((long)PADDED_M * ROW_PITCH)
#define ACC_AT (PACKED_B_AT + (long)PADDED_N * ROW_PITCH)
_Static_assert(ACC_AT + (long)PADDED_M * ACC_PITCH <= SCRATCH_ELEMENTS, "the workspace is too small");
_Static_assert(BLOCK_N % B_COUNT == 0 && TILE_N % B_COUNT == 0, "a tile holds both products of a gated output");
_Static_assert(TILE_N % LANES == 0, "a row of the register tile is made of whole vectors");

typedef struct {
  const Tensors* tensors;
  Accumulator* scratch;
} Job;

// Where a block's slices of A and B start.
typedef struct { long batch, m, n, k; } Origin;

#define ELEMENT(letter, read, m, n, k) \
  (letter##_INSIDE(at.batch, m, n, k) ? read(tensor[letter##_OFFSET(at.batch, m, n, k)]) : 0)

INLINE void pack_a_row(Accumulator* restrict row, const TypeA* restrict tensor, Origin at, long m, long depth) {
  for (long k = 0, length; k < depth; k += length) {
    length = SMALLER(depth - k, A_CONTIGUOUS_K - (at.k + k) % A_CONTIGUOUS_K);
    const long first = A_OFFSET(at.batch, m, 0, at.k + k);
    if (A_INSIDE(at.batch, m, 0, at.k + k))
      for (long i = 0; i < length; i++) row[k + i] = read_a(tensor[first + i * A_STRIDE_K]);
    else
      memset(row + k, 0, length * sizeof(Accumulator));
  }
}

// Packs A into panels of TILE_M rows. Rows past the edge are zeros, so the inner loop needs no edge case.
static void pack_a(Accumulator* restrict packed, const TypeA* restrict tensor, Origin at, long rows, long depth) {
  if (A_ALONG_K) {
    for (long m = 0; m < rows; m++) pack_a_row(packed + m * ROW_PITCH, tensor, at, at.m + m, depth);
    memset(packed + rows * ROW_PITCH, 0, (ROUND_UP(rows, TILE_M) - rows) * ROW_PITCH * sizeof(Accumulator));
    return;
  }
  for (long k = 0; k < depth; k++)
    for (long m = 0; m < rows; m += TILE_M)
      for (long i = 0; i < TILE_M; i++)
        packed[m * ROW_PITCH + k * TILE_M + i] = m + i < rows ? ELEMENT(A, read_a, at.m + m + i, 0, at.k + k) : 0;
}

INLINE void pack_b_line(Accumulator* restrict packed, const Tensors* tensors, Origin at, long n, long k, long width) {
  Accumulator* line = packed + n * ROW_PITCH + k * TILE_N;
  const long first = (at.n + n) / B_COUNT;
  for (int b = 0; b < B_COUNT; b++) {
    const TypeB* restrict tensor = B_POINTER(*tensors, b);
    for (long j = 0; j < width / B_COUNT; j++)
      line[B_COUNT * j + b] = DEQUANTISED(ELEMENT(B, read_b, 0, first + j, at.k + k), *tensors, at.batch, first + j, at.k + k);
  }
  for (long j = width; j < TILE_N; j++) line[j] = 0;
}

// Packs B into panels of TILE_N columns, with k as the outer axis. The loops follow the order of B in memory.
static void pack_b(Accumulator* restrict packed, const Tensors* tensors, Origin at, long columns, long depth) {
  const long whole = columns - columns % TILE_N;
  if (B_K_MAJOR) {
    for (long n = 0; n < whole; n += TILE_N)
      for (long k = 0; k < depth; k++) pack_b_line(packed, tensors, at, n, k, TILE_N);
  } else {
    for (long k = 0; k < depth; k++)
      for (long n = 0; n < whole; n += TILE_N) pack_b_line(packed, tensors, at, n, k, TILE_N);
  }
  if (whole < columns)
    for (long k = 0; k < depth; k++) pack_b_line(packed, tensors, at, whole, k, columns - whole);
}

// The microkernel. It is not inlined, so that the registers hold nothing but this loop's values.
__attribute__((noinline)) static void multiply_tile(Accumulator* restrict acc, const Accumulator* restrict a, const Accumulator* restrict b,
                                                    long depth, int accumulate) {
  Vector tile[TILE_M][VECTORS];
#pragma GCC unroll 32
  for (int i = 0; i < TILE_M; i++) {
    __builtin_prefetch(acc + i * ACC_PITCH, 1);
#pragma GCC unroll 8
    for (int j = 0; j < VECTORS; j++) tile[i][j] = (Vector){0};
  }
#pragma GCC unroll 4
  for (long k = 0; k < depth; k++) {
    Vector line[VECTORS];
#pragma GCC unroll 8
    for (int j = 0; j < VECTORS; j++) line[j] = ((const Vector*)b)[j];
#pragma GCC unroll 32
    for (int i = 0; i < TILE_M; i++) {
#pragma GCC unroll 8
      for (int j = 0; j < VECTORS; j++) tile[i][j] += a[i * PACKED_A_M] * line[j];
#ifndef __clang__
      __asm__ volatile("");  // without this, gcc broadcasts every row's value first and spills the accumulators
#endif
    }
    a += PACKED_A_K, b += TILE_N;
  }
#pragma GCC unroll 32
  for (int i = 0; i < TILE_M; i++)
#pragma GCC unroll 8
    for (int j = 0; j < VECTORS; j++) {
      Vector* stored = (Vector*)(acc + i * ACC_PITCH) + j;
      if (accumulate) tile[i][j] += *stored;
      *stored = tile[i][j];
    }
}

static void multiply_block(const void* context, long task, int thread) {
  const Job* job = context;
  const long all_rows = ACTUAL_M(*job->tensors), block_rows = CEIL_DIV(all_rows, BLOCK_M), block_columns = CEIL_DIV(B_COLUMNS, BLOCK_N);
  const long batch = task / (block_rows * block_columns);
  const long first_m = task % block_rows * BLOCK_M, first_n = task / block_rows % block_columns * BLOCK_N;
  const long rows = SMALLER(BLOCK_M, all_rows - first_m), columns = SMALLER(BLOCK_N, B_COLUMNS - first_n);
  Accumulator* packed_a = job->scratch + thread * (long)SCRATCH_ELEMENTS;
  Accumulator *packed_b = packed_a + PACKED_B_AT, *acc = packed_a + ACC_AT;

  const KRange steps = k_range_of(batch, 1);
  // An empty reduction still takes one step, which writes the zeros.
  for (long k = steps.first; k == steps.first || k < steps.end; k += BLOCK_K) {
    const long depth = SMALLER(BLOCK_K, steps.end - k);
    const Origin at = {batch, first_m, first_n, k};
    pack_b(packed_b, job->tensors, at, columns, depth);
    pack_a(packed_a, job->tensors->A_TENSOR, at, rows, depth);
    // A panel of B stays in L1 while the panels of A stream past it from L2.
    for (long n = 0; n < columns; n += TILE_N)
      for (long m = 0; m < rows; m += TILE_M)
        multiply_tile(acc + m * ACC_PITCH + n, packed_a + m * ROW_PITCH, packed_b + n * ROW_PITCH, depth, k > steps.first);
  }
  for (long m = 0; m < rows; m++)
    store_row_with_epilogue(job->tensors, acc + m * ACC_PITCH, batch, first_m + m, first_n / B_COUNT, columns / B_COUNT);
}

void matmul(const Tensors* tensors, RunTasks run_tasks, char* workspace) {
  const Job job = {tensors, (Accumulator*)(workspace + -(uintptr_t)workspace % 64)};
  const long block_rows = CEIL_DIV(ACTUAL_M(*tensors), BLOCK_M);
  run_tasks(multiply_block, &job, ACTUAL_BATCH(*tensors) * block_rows * CEIL_DIV(B_COLUMNS, BLOCK_N), THREADS);
}
