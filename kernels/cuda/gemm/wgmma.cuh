// The wgmma instruction of matmul_wgmma.cu, which multiplies 64 rows by WGMMA_N columns over 32 bytes of K.
#pragma once
#include "epilogue.cuh"
#include "wgmma_instruction.cuh"

static_assert(WGMMA_N % 8 == 0 && WGMMA_N <= 256, "wgmma is at most 256 wide, in steps of 8");

#if ACCUMULATOR_IS_INTEGER
#define ACC(i) "+r"(acc[i])
#else
#define ACC(i) "+f"(acc[i])
#endif

// Computes a x b, and adds it to `acc` if `accumulate` or else overwrites `acc`. a and b are matrix descriptors.
INLINE void wgmma(Accumulator (&acc)[WGMMA_N / 2], unsigned long long a, unsigned long long b, int accumulate) {
  WGMMA_FROM_SHARED(WGMMA_N, WGMMA_TYPES, WGMMA_OPTIONS, a, b, accumulate);
}

// wgmma writes its accumulators asynchronously. This keeps the compiler from reading them before wgmma_wait.
INLINE void fence_accumulators(Accumulator (&acc)[WGMMA_N / 2]) {
#pragma unroll
  for (int i = 0; i < WGMMA_N / 2; i++) asm volatile("" : ACC(i)::"memory");
}
