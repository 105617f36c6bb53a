// A copy between strided tensors whose sizes are known only at the call, for both engines. With no source it fills.
// workbench/solvers/strided_copy.py packs the struct, and defines MOST_AXES.
#pragma once

typedef struct { long long size, target_stride, source_stride; } Axis;  // the strides are in bytes

typedef struct {
  char* target;
  const char* source;
  unsigned long long fill;
  long long count, rank;  // of words, and of axes
  long long word;         // the bytes that move at a time: 1, 2, 4, 8 or, from a source, 16
  Axis axes[MOST_AXES];   // innermost first
} StridedCopy;
