// What the rotary kernels of both engines share. x is operand A: BATCH by M rows of N columns, in which the M rows of
// one batch have the same angles.
//
// The lowering defines:
//   ROTARY_DIM     how many of a row's first columns are rotated; the others pass through
//   INTERLEAVED    whether a pair is two neighbours, rather than one column from each half
//   TABLE_WIDTH    the columns of cos and sin: ROTARY_DIM, or half of that if the two of a pair share theirs
//   M_FIRST        whether the output's rows run along m before they run along the batch
//   TypeCos, COS_OFFSET(batch, n) and COS_ALONG_N, and the same for sin
#pragma once

#define PAIRS (ROTARY_DIM / 2)
#define PAIRS_SHARE_ANGLES (TABLE_WIDTH == PAIRS)
#define COS_TENSOR x1
#define SIN_TENSOR x2
