// Spells one wgmma instruction, which multiplies 64 rows by n columns over 32 bytes of K. Inline PTX has no loops, so
// these macros list its accumulator registers for each n that is a multiple of 8. The includer defines ACC(i), the
// asm operand of accumulator i.
#pragma once

#define ACC_8(i) ACC(i), ACC(i + 1), ACC(i + 2), ACC(i + 3), ACC(i + 4), ACC(i + 5), ACC(i + 6), ACC(i + 7)
#define ACC_N16 ACC_8(0)
#define ACC_N32 ACC_N16, ACC_8(8)
#define ACC_N48 ACC_N32, ACC_8(16)
#define ACC_N64 ACC_N48, ACC_8(24)
#define ACC_N80 ACC_N64, ACC_8(32)
#define ACC_N96 ACC_N80, ACC_8(40)
#define ACC_N112 ACC_N96, ACC_8(48)
#define ACC_N128 ACC_N112, ACC_8(56)
#define ACC_N144 ACC_N128, ACC_8(64)
#define ACC_N160 ACC_N144, ACC_8(72)
#define ACC_N176 ACC_N160, ACC_8(80)
#define ACC_N192 ACC_N176, ACC_8(88)
#define ACC_N208 ACC_N192, ACC_8(96)
#define ACC_N224 ACC_N208, ACC_8(104)
#define ACC_N240 ACC_N224, ACC_8(112)
#define ACC_N256 ACC_N240, ACC_8(120)
#define ACC_4(i) ACC(i), ACC(i + 1), ACC(i + 2), ACC(i + 3)
#define ACC_N8 ACC_4(0)
#define ACC_N24 ACC_N16, ACC_4(8)
#define ACC_N40 ACC_N32, ACC_4(16)
#define ACC_N56 ACC_N48, ACC_4(24)
#define ACC_N72 ACC_N64, ACC_4(32)
#define ACC_N88 ACC_N80, ACC_4(40)
#define ACC_N104 ACC_N96, ACC_4(48)
#define ACC_N120 ACC_N112, ACC_4(56)
#define ACC_N136 ACC_N128, ACC_4(64)
#define ACC_N152 ACC_N144, ACC_4(72)
#define ACC_N168 ACC_N160, ACC_4(80)
#define ACC_N184 ACC_N176, ACC_4(88)
#define ACC_N200 ACC_N192, ACC_4(96)
#define ACC_N216 ACC_N208, ACC_4(104)
#define ACC_N232 ACC_N224, ACC_4(112)
#define ACC_N248 ACC_N240, ACC_4(120)

#define LIST_N16 "%6, %7, %8, %9, %10, %11, %12, %13"
#define LIST_N32 LIST_N16 ", %14, %15, %16, %17, %18, %19, %20, %21"
#define LIST_N48 LIST_N32 ", %22, %23, %24, %25, %26, %27, %28, %29"
#define LIST_N64 LIST_N48 ", %30, %31, %32, %33, %34, %35, %36, %37"
#define LIST_N80 LIST_N64 ", %38, %39, %40, %41, %42, %43, %44, %45"
#define LIST_N96 LIST_N80 ", %46, %47, %48, %49, %50, %51, %52, %53"
#define LIST_N112 LIST_N96 ", %54, %55, %56, %57, %58, %59, %60, %61"
#define LIST_N128 LIST_N112 ", %62, %63, %64, %65, %66, %67, %68, %69"
#define LIST_N144 LIST_N128 ", %70, %71, %72, %73, %74, %75, %76, %77"
#define LIST_N160 LIST_N144 ", %78, %79, %80, %81, %82, %83, %84, %85"
#define LIST_N176 LIST_N160 ", %86, %87, %88, %89, %90, %91, %92, %93"
#define LIST_N192 LIST_N176 ", %94, %95, %96, %97, %98, %99, %100, %101"
#define LIST_N208 LIST_N192 ", %102, %103, %104, %105, %106, %107, %108, %109"
#define LIST_N224 LIST_N208 ", %110, %111, %112, %113, %114, %115, %116, %117"
#define LIST_N240 LIST_N224 ", %118, %119, %120, %121, %122, %123, %124, %125"
#define LIST_N256 LIST_N240 ", %126, %127, %128, %129, %130, %131, %132, %133"
#define LIST_N8 "%6, %7, %8, %9"
#define LIST_N24 LIST_N16 ", %14, %15, %16, %17"
#define LIST_N40 LIST_N32 ", %22, %23, %24, %25"
#define LIST_N56 LIST_N48 ", %30, %31, %32, %33"
#define LIST_N72 LIST_N64 ", %38, %39, %40, %41"
#define LIST_N88 LIST_N80 ", %46, %47, %48, %49"
#define LIST_N104 LIST_N96 ", %54, %55, %56, %57"
#define LIST_N120 LIST_N112 ", %62, %63, %64, %65"
#define LIST_N136 LIST_N128 ", %70, %71, %72, %73"
#define LIST_N152 LIST_N144 ", %78, %79, %80, %81"
#define LIST_N168 LIST_N160 ", %86, %87, %88, %89"
#define LIST_N184 LIST_N176 ", %94, %95, %96, %97"
#define LIST_N200 LIST_N192 ", %102, %103, %104, %105"
#define LIST_N216 LIST_N208 ", %110, %111, %112, %113"
#define LIST_N232 LIST_N224 ", %118, %119, %120, %121"
#define LIST_N248 LIST_N240 ", %126, %127, %128, %129"

// Outputs are numbered first, so the other operands are declared as outputs too, to keep them at %0 to %5.
#define WGMMA_SPELLED(n, types, options, a_text, b, accumulate, ...)                                                 \
  asm volatile("{ .reg .pred keep;\nsetp.ne.b32 keep, %1, 0;\n"                                                      \
               "wgmma.mma_async.sync.aligned.m64n" #n types " {" LIST_N##n "}, " a_text ", %0, keep" options "; }"   \
               : "+l"(b), "+r"(accumulate), __VA_ARGS__, ACC_N##n)

// These compute a x b, and add it to the accumulators if `accumulate` or else overwrite them. b is a matrix descriptor,
// and a is one too, or a fragment of four registers. `types` has the depth and types, and `options` the operands that
// negate and transpose.
#define WGMMA_FROM_SHARED(n, types, options, a, b, accumulate)                                                          \
  {                                                                                                                     \
    unsigned unused[3] = {};                                                                                            \
    WGMMA_SPELLED(n, types, options, "%2", b, accumulate, "+l"(a), "+r"(unused[0]), "+r"(unused[1]), "+r"(unused[2])); \
  }
#define WGMMA_FROM_REGISTERS(n, types, options, a, b, accumulate) \
  WGMMA_SPELLED(n, types, options, "{%2, %3, %4, %5}", b, accumulate, "+r"(a[0]), "+r"(a[1]), "+r"(a[2]), "+r"(a[3]))
