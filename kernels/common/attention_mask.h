// Which keys a query sees, for every attention kernel on both engines. Include numbers.cuh or numbers.h first.
#pragma once
#include "problem.h"

// The keys from `first` up to, and not including, `end`. 0 <= first <= end <= the sequence's length.
typedef struct { int first, end; } KeyRange;

INLINE int clamp_to_length(int key, int length) { return key < 0 ? 0 : key > length ? length : key; }

// How many keys a sequence has. K, V and the bias may hold anything past that, even NaN.
INLINE int key_length(const s32* kv_lengths, int batch) {
  return HAS_KV_LENGTHS ? clamp_to_length(kv_lengths[batch * KV_LENGTHS_STRIDE], KEYS) : KEYS;
}

// For a grid that covers the capacity of a size that varies. A tile's rows are each query's GROUP of heads in turn.
#define IS_PAST_ACTUAL_SIZE(tensors, batch, first_row) \
  (SIZE_VARIES && ((batch) >= ACTUAL_BATCH(tensors) || (first_row) / GROUP >= ACTUAL_QUERIES(tensors)))

// Neither limit falls as the query rises. A query past the last, in a tile's padding, gets a valid range too.
INLINE KeyRange keys_of_query(int query, int length) {
  const int position = BOTTOM_RIGHT ? query + length - QUERIES : query;
  KeyRange range = {0, length};
  if (HAS_LEFT_LIMIT) range.first = clamp_to_length(position - LEFT_LIMIT, length);
  if (HAS_RIGHT_LIMIT) range.end = clamp_to_length(position + RIGHT_LIMIT + 1, length);
  return range;
}

// The keys that at least one query from `first_query` to `last_query` sees: those that their tile must visit.
INLINE KeyRange keys_of_any_query(int first_query, int last_query, int length) {
  const KeyRange range = {keys_of_query(first_query, length).first, keys_of_query(last_query, length).end};
  return range;
}

// The keys that all of those queries see, which need no masking. If there are none, `first` may exceed `end`.
INLINE KeyRange keys_of_every_query(int first_query, int last_query, int length) {
  const KeyRange range = {keys_of_query(last_query, length).first, keys_of_query(first_query, length).end};
  return range;
}

// What to add to a scaled score: -inf hides the key. The query and the key must be inside the tensors.
INLINE float bias_of(const TypeBias* bias, int batch, int head, int query, int key) {
  if (!HAS_BIAS) return 0.0f;
  const float value = WIDEN(TypeBias, bias[BIAS_OFFSET(batch, head, query, key)]);
  return !BIAS_IS_MASK ? value : value != 0 ? 0.0f : -INFINITY;
}
