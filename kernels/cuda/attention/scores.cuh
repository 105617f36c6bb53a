// Applies the bias and the mask to a warp's scores, which are laid out as softmax.cuh describes.
#pragma once
#include "softmax.cuh"
#include "attention_mask.h"

// Adds the bias to one of the lane's rows, after scaling it. Scores outside the keys are left for the mask.
template <bool KEY_IS_EVEN, int COUNT> INLINE void add_bias_row(float (&scores)[COUNT], int half, const TypeBias* row, int key) {
  constexpr int WIDTH = KEY_IS_EVEN && KEYS % 2 == 0 && BIAS_HAS_ALIGNED_PAIRS ? 2 : 1;
  struct alignas(WIDTH * sizeof(TypeBias)) Loaded { TypeBias values[WIDTH]; };
  key += lane_column();
  row += key * BIAS_STRIDE_COLUMN;
#pragma unroll
  for (int i = 0; i < COUNT; i += WIDTH) {
    if (row_half(i) != half) continue;
    Loaded loaded = {};
    if (unsigned(key + column_step(i)) < KEYS) loaded = *(const Loaded*)(row + column_step(i) * BIAS_STRIDE_COLUMN);
#pragma unroll
    for (int j = 0; j < WIDTH; j++) {
      const float value = widen(loaded.values[j]);
      scores[i + j] = !BIAS_IS_MASK ? fmaf(scores[i + j], SCALE, value) : value != 0 ? scores[i + j] * SCALE : -INFINITY;
    }
  }
}

// The scores are those of 16 queries from `query` on, and of the keys from `key` on. With key lengths, `key` may be odd
// or negative. They come out scaled if there is a bias.
template <int COUNT> INLINE void adjust_scores(float (&scores)[COUNT], const TypeBias* bias, int batch, int head, int query, int key, int length) {
  constexpr int COLUMNS = 2 * COUNT;
  constexpr bool HAS_FIRST = HAS_LEFT_LIMIT || HAS_KV_LENGTHS;
  if constexpr (HAS_BIAS) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
      const int row = min(query + lane_row() + 8 * half, QUERIES - 1);
      add_bias_row<!HAS_KV_LENGTHS>(scores, half, bias + BIAS_OFFSET(batch, head, row, 0), key);
    }
  }
  if constexpr (HAS_FIRST || HAS_RIGHT_LIMIT || KEYS % COLUMNS != 0) {
    const KeyRange unmasked = keys_of_every_query(query, query + 15, length);
    if (key + COLUMNS <= unmasked.end && (!HAS_FIRST || key >= unmasked.first)) return;
#pragma unroll
    for (int half = 0; half < 2; half++) {
      const KeyRange seen = keys_of_query(query + lane_row() + 8 * half, length);
      mask_row<HAS_FIRST>(scores, half, seen.first - key, seen.end - key);
    }
  }
}
