// The online softmax of attention, on tensor-core accumulators. wgmma and mma.sync lay them out alike: a warp has 16
// rows, and a lane's value i is in row lane / 4 + 8 (i / 2 % 2), at column 8 (i / 4) + 2 (lane % 4) + i % 2.
#pragma once
#include "numbers.cuh"

constexpr float LOG2_E = 1.4426950408889634f, LOWEST_FLOAT = -0x1.fffffep127f;

// Which of a lane's two rows holds value i, and the value's column, counted from the lane's first.
__host__ __device__ constexpr int row_half(int i) { return i / 2 % 2; }
__host__ __device__ constexpr int column_step(int i) { return i / 4 * 8 + i % 2; }
INLINE int lane_row() { return threadIdx.x % 32 / 4; }
INLINE int lane_column() { return threadIdx.x % 4 * 2; }

INLINE float fast_exp2(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

// Hides the scores of one of the lane's rows outside the columns from `first` up to `end`.
template <bool HAS_FIRST, int COUNT> INLINE void mask_row(float (&scores)[COUNT], int half, int first, int end) {
  first -= lane_column(), end -= lane_column();
#pragma unroll
  for (int i = 0; i < COUNT; i++)
    if (row_half(i) == half && (column_step(i) >= end || (HAS_FIRST && column_step(i) < first))) scores[i] = -INFINITY;
}

// Rounds weights to T. Sixteen columns make the four registers of an A operand.
template <class T, int COUNT> INLINE void pack_weights(unsigned (&packed)[COUNT / 8][4], const float (&weights)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; i += 2) packed[i / 8][i / 2 % 4] = narrow_pair<T>(weights[i], weights[i + 1]);
}

template <int COUNT> INLINE void scale_rows(float (&values)[COUNT], const float (&factors)[2]) {
#pragma unroll
  for (int i = 0; i < COUNT; i++) values[i] *= factors[row_half(i)];
}

// The running state of a lane's two rows. A weight is exp(score - shift), and the shift follows the row's maximum.
//
// Scores that hold a bias are IS_SCALED already. They may be as large as -1e38, so the shift is subtracted before they
// are multiplied by log2(e). Other scores take their scale, which must be positive, and the shift in one FMA.
// With IS_LAZY the shift moves only once a weight would pass 256, so that most steps need not rescale the output.
template <bool IS_SCALED, bool IS_LAZY = false> struct OnlineSoftmax {
  // The shift starts finite, so that a row that has seen no key gets weights of 0 and not NaN.
  float shift[2] = {LOWEST_FLOAT, LOWEST_FLOAT};
  float sum[2] = {};  // of this lane's columns only

  // Turns scores into weights, and gives the factors by which the output so far must be multiplied.
  template <int COUNT> INLINE void update(float (&scores)[COUNT], float scale, float (&factors)[2]) {
    move_shifts(scores, scale, factors);
    exponentiate(scores, scale, factors);
  }

  // The two steps of `update`, for a kernel that rescales its output between them.
  template <int COUNT> INLINE void move_shifts(const float (&scores)[COUNT], float scale, float (&factors)[2]) {
    const float before = IS_SCALED ? 1 : scale * LOG2_E, after = IS_SCALED ? LOG2_E : 1;
    float largest[4];  // two chains for each row, which halves their latency
#pragma unroll
    for (int i = 0; i < COUNT; i++) largest[i % 4] = i < 4 ? scores[i] : fmaxf(largest[i % 4], scores[i]);
#pragma unroll
    for (int half = 0; half < 2; half++) {
      float row = fmaxf(largest[2 * half], largest[2 * half + 1]);
      row = fmaxf(row, __shfl_xor_sync(0xffffffff, row, 1));
      row = __fmul_rn(fmaxf(row, __shfl_xor_sync(0xffffffff, row, 2)), before);
      const float moved = !IS_LAZY ? fmaxf(row, shift[half]) : (row - shift[half]) * after > 8 ? row : shift[half];
      factors[half] = fast_exp2((shift[half] - moved) * after);
      shift[half] = moved;
    }
  }

  template <int COUNT> INLINE void exponentiate(float (&scores)[COUNT], float scale, const float (&factors)[2]) {
    const float before = IS_SCALED ? 1 : scale * LOG2_E, after = IS_SCALED ? LOG2_E : 1;
    float sums[4];
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
      scores[i] = fast_exp2(fmaf(scores[i], before, -shift[row_half(i)]) * after);
      sums[i % 4] = i < 4 ? scores[i] : sums[i % 4] + scores[i];
    }
#pragma unroll
    for (int half = 0; half < 2; half++) sum[half] = fmaf(sum[half], factors[half], sums[2 * half] + sums[2 * half + 1]);
  }

  // The sum of a row's weights, over the four lanes that share it.
  INLINE float total(int half) const {
    const float pair = sum[half] + __shfl_xor_sync(0xffffffff, sum[half], 1);
    return pair + __shfl_xor_sync(0xffffffff, pair, 2);
  }

  // The factors that finish the output. A row that saw no key gets zeros.
  INLINE void normalisers(float (&factors)[2]) const {
#pragma unroll
    for (int half = 0; half < 2; half++) {
      const float row = total(half);
      factors[half] = row == 0 ? 0 : __fdividef(1, row);
    }
  }
};
