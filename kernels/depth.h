// The part of K that one matrix of the batch has to sum, for both engines.
#pragma once
#include "problem.h"

typedef struct { Index first, end; } Steps;

// Counted in steps of `depth`. A residue of a strided gradient skips the taps that it never meets,
// and a split takes its share of the rest.
INLINE Steps steps_of(Index batch, Index depth) {
  Index first = 0, end = K;
  (void)batch;
  // Tap j of `count` reads the filter at `base - j * step`, and one tap is `weight` of K.
#define TRIM(base, size, step, count, weight)                             \
  {                                                                       \
    const Index low = (base) < (size) ? 0 : ((base) - (size)) / step + 1; \
    const Index high = (base) < 0 ? -1 : (base) / step < count ? (base) / step : count - 1; \
    if (low > high) end = 0;                                              \
    first += low * weight, end -= (count - 1 - high) * weight;            \
  }
  FOR_EACH_TAP_AXIS(TRIM)
#undef TRIM
  Steps steps = {0, 0};
  if (first < end) steps.first = first / depth, steps.end = (end + depth - 1) / depth;
  if (SPLITS > 1) {
    const Index split = batch / (BATCH / SPLITS), count = steps.end - steps.first;
    const Index longer = count % SPLITS;  // this many splits take one step more
    steps.first += split * (count / SPLITS) + (split < longer ? split : longer);
    steps.end = steps.first + count / SPLITS + (split < longer);
  }
  return steps;
}
