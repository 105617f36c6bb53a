// One wgmma instruction, 64 x BLOCK_N x 32 bytes of K. Inline PTX has no loops, so its register lists are spelled out.
#pragma once
#include "chain.cuh"

#if SUM_IS_INTEGER
#define SUM(i) "+r"(sums[i])
#else
#define SUM(i) "+f"(sums[i])
#endif
#define SUMS_8(i) SUM(i), SUM(i + 1), SUM(i + 2), SUM(i + 3), SUM(i + 4), SUM(i + 5), SUM(i + 6), SUM(i + 7)
#define SUMS_N16 SUMS_8(0)
#define SUMS_N32 SUMS_N16, SUMS_8(8)
#define SUMS_N48 SUMS_N32, SUMS_8(16)
#define SUMS_N64 SUMS_N48, SUMS_8(24)
#define SUMS_N80 SUMS_N64, SUMS_8(32)
#define SUMS_N96 SUMS_N80, SUMS_8(40)
#define SUMS_N112 SUMS_N96, SUMS_8(48)
#define SUMS_N128 SUMS_N112, SUMS_8(56)
#define SUMS_N144 SUMS_N128, SUMS_8(64)
#define SUMS_N160 SUMS_N144, SUMS_8(72)
#define SUMS_N176 SUMS_N160, SUMS_8(80)
#define SUMS_N192 SUMS_N176, SUMS_8(88)
#define SUMS_N208 SUMS_N192, SUMS_8(96)
#define SUMS_N224 SUMS_N208, SUMS_8(104)
#define SUMS_N240 SUMS_N224, SUMS_8(112)
#define SUMS_N256 SUMS_N240, SUMS_8(120)

#define LIST_N16 "%3, %4, %5, %6, %7, %8, %9, %10"
#define LIST_N32 LIST_N16 ", %11, %12, %13, %14, %15, %16, %17, %18"
#define LIST_N48 LIST_N32 ", %19, %20, %21, %22, %23, %24, %25, %26"
#define LIST_N64 LIST_N48 ", %27, %28, %29, %30, %31, %32, %33, %34"
#define LIST_N80 LIST_N64 ", %35, %36, %37, %38, %39, %40, %41, %42"
#define LIST_N96 LIST_N80 ", %43, %44, %45, %46, %47, %48, %49, %50"
#define LIST_N112 LIST_N96 ", %51, %52, %53, %54, %55, %56, %57, %58"
#define LIST_N128 LIST_N112 ", %59, %60, %61, %62, %63, %64, %65, %66"
#define LIST_N144 LIST_N128 ", %67, %68, %69, %70, %71, %72, %73, %74"
#define LIST_N160 LIST_N144 ", %75, %76, %77, %78, %79, %80, %81, %82"
#define LIST_N176 LIST_N160 ", %83, %84, %85, %86, %87, %88, %89, %90"
#define LIST_N192 LIST_N176 ", %91, %92, %93, %94, %95, %96, %97, %98"
#define LIST_N208 LIST_N192 ", %99, %100, %101, %102, %103, %104, %105, %106"
#define LIST_N224 LIST_N208 ", %107, %108, %109, %110, %111, %112, %113, %114"
#define LIST_N240 LIST_N224 ", %115, %116, %117, %118, %119, %120, %121, %122"
#define LIST_N256 LIST_N240 ", %123, %124, %125, %126, %127, %128, %129, %130"

// Outputs are numbered first, so the other operands are declared as outputs too, to keep them at %0 to %2.
#define WGMMA_SPELLED(n)                                                                                       \
  asm volatile("{ .reg .pred keep;\nsetp.ne.b32 keep, %2, 0;\n"                                                \
               "wgmma.mma_async.sync.aligned.m64n" #n WGMMA_TYPES " {" LIST_N##n "}, %0, %1, keep" WGMMA_OPTIONS "; }" \
               : "+l"(a), "+l"(b), "+r"(accumulate), SUMS_N##n)
#define WGMMA(n) WGMMA_SPELLED(n)

// sums = a x b, plus the old sums if `accumulate`. a and b are matrix descriptors.
INLINE void wgmma(Sum (&sums)[BLOCK_N / 2], unsigned long long a, unsigned long long b, int accumulate) { WGMMA(BLOCK_N); }

// Keeps the compiler from moving reads of the sums across a wait.
INLINE void pin(Sum (&sums)[BLOCK_N / 2]) {
#pragma unroll
  for (int i = 0; i < BLOCK_N / 2; i++) asm volatile("" : SUM(i)::"memory");
}
