// One mma.sync instruction: 16 rows by 8 columns by 32 bytes of K.
#pragma once
#include "numbers.cuh"

#define MMA(sum)                                                                                                     \
  asm("mma.sync.aligned." MMA_SHAPE ".row.col." MMA_TYPES " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : sum(sums[0]), sum(sums[1]), sum(sums[2]), sum(sums[3])                                                       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

INLINE void mma(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) { MMA("+f"); }
INLINE void mma(int (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) { MMA("+r"); }
