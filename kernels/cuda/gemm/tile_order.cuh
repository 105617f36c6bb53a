// The order in which thread blocks take output tiles, also known as rasterisation.
#pragma once
#include "numbers.cuh"
#include "problem.h"

struct Tile { int batch, row, column; };

// Walks down GROUP rows of tiles before moving right. The blocks that run at the same time then need only a few rows of
// A and a few columns of B, and find them in L2. On Hopper, about 16 consecutive blocks also share one path to L2,
// which merges their requests for the same line, so small tiles are fastest with a GROUP of about 4.
// A call may have fewer `rows` than ROWS.
template <int ROWS, int COLUMNS, int GROUP> INLINE Tile tile_at(unsigned index, unsigned rows = ROWS) {
  constexpr unsigned HEIGHT = smaller(GROUP, ROWS), PER_GROUP = HEIGHT * COLUMNS;
  const unsigned per_batch = rows * COLUMNS, in_batch = index % per_batch, in_group = in_batch % PER_GROUP;
  const unsigned first_row = in_batch / PER_GROUP * HEIGHT;
  const unsigned height = rows % HEIGHT == 0 ? HEIGHT : min(HEIGHT, rows - first_row);
  return {int(index / per_batch), int(first_row + in_group % height), int(in_group / height)};
}

// For a grid that covers the capacity of an axis that varies.
INLINE bool is_past_actual_size(Tile tile, int block_m, const Tensors& tensors) {
  return SIZE_VARIES && (tile.batch >= ACTUAL_BATCH(tensors) || (Index)tile.row * block_m >= ACTUAL_M(tensors));
}
