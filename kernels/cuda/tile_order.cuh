// The order in which thread blocks take output tiles.
#pragma once
#include "numbers.cuh"

struct Tile { int batch, row, column; };

// Walks down GROUP rows of tiles before moving right, so that the blocks running together share
// few rows of A and few columns of B, and find them in L2. On Hopper about 16 blocks in a row also share
// their way to L2, which merges their requests, so small tiles are fastest in groups of 4 or so.
template <int ROWS, int COLUMNS, int GROUP> INLINE Tile tile_at(unsigned index) {
  constexpr unsigned HEIGHT = smaller(GROUP, ROWS), PER_GROUP = HEIGHT * COLUMNS, PER_BATCH = ROWS * COLUMNS;
  const unsigned in_batch = index % PER_BATCH, in_group = in_batch % PER_GROUP;
  const unsigned first_row = in_batch / PER_GROUP * HEIGHT;
  const unsigned height = ROWS % HEIGHT == 0 ? HEIGHT : min(HEIGHT, ROWS - first_row);
  return {int(index / PER_BATCH), int(first_row + in_group % height), int(in_group / height)};
}
