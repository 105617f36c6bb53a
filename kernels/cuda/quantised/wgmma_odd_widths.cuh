// Adds the odd multiples of 8 to the widths that wgmma_instruction.cuh can spell.
#pragma once
#include "wgmma_instruction.cuh"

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
