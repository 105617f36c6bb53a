// One mma.sync instruction, which multiplies 16 rows by 8 columns over 32 bytes of K. The solver defines MMA_SHAPE and
// MMA_TYPES, which spell it.
#pragma once
#include "numbers.cuh"

#define MMA(constraint)                                                                                                      \
  asm("mma.sync.aligned." MMA_SHAPE ".row.col." MMA_TYPES " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : constraint(acc[0]), constraint(acc[1]), constraint(acc[2]), constraint(acc[3])                                       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

INLINE void mma(float (&acc)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) { MMA("+f"); }
INLINE void mma(int (&acc)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) { MMA("+r"); }

// The same product in MMA_PASSES passes. A caller runs one pass over all its accumulators before the next, so that no
// instruction waits for the one before it.
#if __CUDA_ARCH__ >= 800
constexpr int MMA_PASSES = 1;

template <class Sum> INLINE void mma_pass(int, Sum (&acc)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
#if MMA_PROMOTES
  // Ada's fp8 instruction keeps only about 14 bits of its accumulator, so the long sum is made outside it.
  Sum product[4] = {};
  mma(product, a, b0, b1);
#pragma unroll
  for (int i = 0; i < 4; i++) acc[i] += product[i];
#else
  mma(acc, a, b0, b1);
#endif
}
#else
// Turing's instructions take 16 bytes of K, and its integer one only 8 rows. Their fragments are parts of the later ones.
constexpr int MMA_PASSES = 2;

INLINE void mma_pass(int pass, float (&acc)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  asm("mma.sync.aligned.m16n8k8.row.col." MMA_TYPES " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3]) : "r"(a[2 * pass]), "r"(a[2 * pass + 1]), "r"(pass ? b1 : b0));
}

INLINE void mma_pass(int pass, int (&acc)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
#pragma unroll
  for (int half = 0; half < 2; half++)
    asm("mma.sync.aligned.m8n8k16.row.col." MMA_TYPES " {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+r"(acc[2 * half]), "+r"(acc[2 * half + 1]) : "r"(a[2 * pass + half]), "r"(pass ? b1 : b0));
}
#endif
