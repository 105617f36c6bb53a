// A sum over some axes, or a batchnorm: total each channel, then go over its values again with the totals.
// The totals are f64, so a variance keeps its digits when the mean is far larger than the spread.
// Knobs: BLOCK columns are worked on together; SPLIT tasks share each channel.
// From the solver: THREADS; REDUCES_N if a row lies within one channel; OPERATION; EPS and MOMENTUM.
#include "chain.h"
#include "threads.h"

#define SUM 0
#define BATCHNORM 1
#define BATCHNORM_BACKWARD 2

#define KEPT (REDUCES_N ? M : N)
#define REDUCED (REDUCES_N ? N : M)
#define SLAB (REDUCES_N ? 1 : BLOCK)  // a task's channels
#define PER_TASK CEIL_DIV(REDUCED, SPLIT)

typedef struct {
  const Tensors* tensors;
  double (*totals)[2];  // SPLIT pairs for each channel
} Job;

typedef struct { long channel, channels, split, first, end; } Share;

static Share share_of(long task) {
  const long channel = task / SPLIT * SLAB, split = task % SPLIT;
  return (Share){channel, SMALLER(SLAB, KEPT - channel), split, split * PER_TASK, SMALLER((split + 1) * PER_TASK, REDUCED)};
}

// Each piece of a row in a share: `count` columns from `n` of row `m`. Column i is of channel i % SLAB.
#define FOR_EACH_PIECE(share)                                                                       \
  for (long at = share.first, m, n, count; m = REDUCES_N ? share.channel : at, n = REDUCES_N ? at : share.channel, \
            count = REDUCES_N ? SMALLER(BLOCK, share.end - at) : share.channels, at < share.end;    \
       at += REDUCES_N ? BLOCK : 1)
#define IMAGE(m, n) WIDEN(TypeA, tensors->x0[A_OFFSET(0, m, n, 0)])
#define PARAMETER(number, channel) WIDEN(TYPE_OF_X##number, tensors->x##number[channel])

static void add_up(const void* context, long task, int thread) {
  (void)thread;
  const Job* job = context;
  const Tensors* tensors = job->tensors;
  const Share share = share_of(task);
  double first[BLOCK] = {0}, second[BLOCK] = {0};
  FOR_EACH_PIECE(share)
    for (long i = 0; i < count; i++) {
#if OPERATION == BATCHNORM
      const double term = IMAGE(m, n + i);
      second[i] += term * term;
#else
      const double term = chain_at(tensors, 0.0f, 0, m, n + i);
#endif
#if OPERATION == BATCHNORM_BACKWARD
      second[i] += term * (IMAGE(m, n + i) - PARAMETER(2, share.channel + i % SLAB));
#endif
      first[i] += term;
    }
  for (long i = SLAB; i < BLOCK; i++) first[0] += first[i], second[0] += second[i];
  for (long i = 0; i < share.channels; i++) {
    double* totals = job->totals[(share.channel + i) * SPLIT + share.split];
    totals[0] = first[i], totals[1] = second[i];
  }
}

// A channel's output is (x - mean) * slope + level, and backward, gain * grad more.
typedef struct { float mean, slope, level, gain; } Line;

static Line conclude(const Job* job, long channel, int writes) {
  const Tensors* tensors = job->tensors;
  double first = 0, second = 0;
  for (long i = channel * SPLIT; i < (channel + 1) * SPLIT; i++) first += job->totals[i][0], second += job->totals[i][1];
#if OPERATION == SUM
  if (writes) tensors->out[OUT_OFFSET(0, REDUCES_N ? channel : 0, REDUCES_N ? 0 : channel)] = NARROW(TypeOut, first);
  return (Line){0, 0, 0, 0};
#elif OPERATION == BATCHNORM
  const double mean = first / REDUCED, spread = second / REDUCED - mean * mean;
  const double variance = spread < 0 ? 0 : spread, inverse = 1 / sqrt(variance + EPS);
  if (writes) {
    tensors->out1[channel] = mean, tensors->out2[channel] = inverse;
#ifdef MOMENTUM
    const double unbiased = variance * REDUCED / (REDUCED - (REDUCED > 1));
    tensors->out3[channel] = PARAMETER(3, channel) * (1.0 - MOMENTUM) + mean * MOMENTUM;
    tensors->out4[channel] = PARAMETER(4, channel) * (1.0 - MOMENTUM) + unbiased * MOMENTUM;
#endif
  }
  return (Line){mean, inverse * PARAMETER(1, channel), PARAMETER(2, channel), 0};
#else
  const double inverse = PARAMETER(3, channel), gain = PARAMETER(1, channel) * inverse, dscale = second * inverse;
  if (writes) tensors->out1[channel] = dscale, tensors->out2[channel] = first;
  return (Line){PARAMETER(2, channel), -gain * inverse * dscale / REDUCED, -gain * first / REDUCED, gain};
#endif
}

static void apply(const void* context, long task, int thread) {
  (void)thread;
  const Share share = share_of(task);
  Line lines[SLAB];
  for (long i = 0; i < share.channels; i++) lines[i] = conclude(context, share.channel + i, share.split == 0);
#if OPERATION == SUM
  (void)lines;
#else
  const Tensors* tensors = ((const Job*)context)->tensors;
  FOR_EACH_PIECE(share) {
    float values[BLOCK];
    for (long i = 0; i < count; i++) values[i] = (IMAGE(m, n + i) - lines[i % SLAB].mean) * lines[i % SLAB].slope + lines[i % SLAB].level;
#if OPERATION == BATCHNORM
    finish_row(tensors, values, 0, m, n, count);
#else
    for (long i = 0; i < count; i++)
      tensors->out[OUT_OFFSET(0, m, n + i)] = NARROW(TypeOut, values[i] + lines[i % SLAB].gain * chain_at(tensors, 0.0f, 0, m, n + i));
#endif
  }
#endif
}

void channels(const Tensors* tensors, RunTasks run_tasks, char* workspace) {
  const Job job = {tensors, (double(*)[2])(workspace + -(uintptr_t)workspace % 8)};
  run_tasks(add_up, &job, CEIL_DIV(KEPT, SLAB) * SPLIT, THREADS);
  run_tasks(apply, &job, CEIL_DIV(KEPT, SLAB) * SPLIT, THREADS);
}
