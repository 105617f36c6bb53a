// A sum over some axes, or a batchnorm: total each channel, then go over its values again with the totals.
// A batchnorm adds differences from a typical value of the channel, so that a variance keeps its digits
// when the mean is far larger than the spread.
//
// Knobs: a thread reads VECTOR elements at a time, up to UNROLL at once; LANES of a block's THREADS take
// different channels, which make a slab; SPLIT blocks share a slab.
// From the solver: REDUCES_N if a vector lies within one channel; OPERATION; EPS and MOMENTUM; and PASS.
// A slab's blocks meet in their cluster (BOTH), or else in the workspace, between two launches.
#include "chain.cuh"
#include "cluster.cuh"
#include "early.cuh"

#define SUM 0
#define BATCHNORM 1
#define BATCHNORM_BACKWARD 2
#define BOTH 0
#define TOTALLING 1
#define APPLYING 2

constexpr Index KEPT = REDUCES_N ? M : N, ITEMS = REDUCES_N ? N / VECTOR : M;
constexpr int WIDTH = REDUCES_N ? 1 : VECTOR;  // a thread's channels
constexpr int DEPTH = THREADS / LANES;         // a channel's threads in a block
constexpr int SLAB = LANES * WIDTH, SUMS = OPERATION == SUM ? 1 : 2, TOTALS = SUMS * SLAB;
constexpr int GROUPS = REDUCES_N ? ceil_div(DEPTH, 32) : THREADS / 32;  // a channel's warps
constexpr int BLOCKS_PER_SLAB = OPERATION == SUM && PASS == APPLYING ? 1 : SPLIT;
// Blocks take items in turns, so that together they go through memory in order.
constexpr Index APART = DEPTH * SPLIT, PER_THREAD = ceil_div(ITEMS, APART), ROUNDS = ceil_div(PER_THREAD, UNROLL);
constexpr int AT_ONCE = ROUNDS ? ceil_div(PER_THREAD, ROUNDS + !ROUNDS) : 1;

// A thread's work: items from `first`, of the channels from `channel`.
struct Share {
  Index channel, first;
  bool is_real;  // a lane past the last channel only keeps its place in the shuffles
  INLINE Index item(Index round, int u) const { return first + (round * AT_ONCE + u) * APART; }
  INLINE Index m(Index item) const { return REDUCES_N ? channel : item; }
  INLINE Index n(Index item) const { return REDUCES_N ? item * VECTOR : channel; }
  // Reading some other item instead of branching lets every load be in flight at once.
  INLINE Index readable(Index item) const { return item < ITEMS ? item : first < ITEMS ? first : 0; }
};

// A round's part of the image, and of the values of the chain that leads up to the sums.
struct Round {
  float x[AT_ONCE][VECTOR], led[AT_ONCE][VECTOR];
  INLINE void read(const Tensors& tensors, Share share, Index round) {
#pragma unroll
    for (int u = 0; u < AT_ONCE; u++) {
      const Index item = share.readable(share.item(round, u));
#if OPERATION != SUM
      LOAD_OPERAND(A, x[u], 0, share.m(item), share.n(item), 0);
#endif
      if constexpr (OPERATION != BATCHNORM) apply_chain(led[u], tensors, 0, share.m(item), share.n(item));
    }
  }
};

// What a channel's values are taken relative to. The median of three is not thrown by one outlier.
template <int COUNT> INLINE void load_origins(float (&origins)[COUNT], const Tensors& tensors, Index channel) {
#if OPERATION == BATCHNORM
  constexpr Index THIRD = (REDUCES_N ? N : M) / 3;
  float samples[3][COUNT];
#pragma unroll
  for (int i = 0; i < 3; i++) {
    const Index at = i * THIRD + THIRD / (i + 2);
    LOAD_OPERAND(A, samples[i], 0, REDUCES_N ? channel : at, REDUCES_N ? at : channel, 0);
  }
#pragma unroll
  for (int w = 0; w < COUNT; w++)
    origins[w] = fmaxf(fminf(samples[0][w], samples[1][w]), fminf(fmaxf(samples[0][w], samples[1][w]), samples[2][w]));
#elif OPERATION == BATCHNORM_BACKWARD
  load_run<1, COUNT, COUNT>(origins, tensors.x2 + channel, true);
#endif
}

// Leaves the last round in `held`.
INLINE void add_up(float (&sums)[SUMS * WIDTH], Round& held, const Tensors& tensors, Share share) {
  float origins[WIDTH];
  load_origins(origins, tensors, share.channel);
#pragma unroll 1
  for (Index round = 0; round < ROUNDS; round++) {
    held.read(tensors, share, round);
#pragma unroll
    for (int u = 0; u < AT_ONCE; u++)
#pragma unroll
      for (int i = 0; i < VECTOR; i++) {
        const float shifted = OPERATION == SUM ? 0.0f : held.x[u][i] - origins[i % WIDTH];
        const float term = share.item(round, u) >= ITEMS ? 0.0f : OPERATION == BATCHNORM ? shifted : held.led[u][i];
        sums[i % WIDTH] += term;
        if constexpr (SUMS > 1) sums[(SUMS - 1) * WIDTH + i % WIDTH] += term * shifted;
      }
  }
}

// Joins the threads that differ in the bits from DISTANCE up. Partners swap halves of their COUNT sums,
// so each step has half the shuffles of the one before. `first` is the number of the first sum that is left.
template <int DISTANCE, int COUNT> INLINE void join_warp(float* totals, float* sums, int first, bool writes) {
  if constexpr (DISTANCE < (REDUCES_N ? smaller(DEPTH, 32) : 32)) {
    const bool is_upper = threadIdx.x & DISTANCE;
    constexpr int HALF = COUNT / 2;
    if constexpr (COUNT == 1) sums[0] += __shfl_xor_sync(0xffffffff, sums[0], DISTANCE);
#pragma unroll
    for (int i = 0; i < HALF; i++) {
      const float kept = is_upper ? sums[i + HALF] : sums[i], given = is_upper ? sums[i] : sums[i + HALF];
      sums[i] = kept + __shfl_xor_sync(0xffffffff, given, DISTANCE);
    }
    join_warp<2 * DISTANCE, COUNT - HALF>(totals, sums, first + is_upper * HALF, writes && (HALF || !is_upper));
  } else if (writes) {
#pragma unroll
    for (int i = 0; i < COUNT; i++) totals[(first + i) / WIDTH * SLAB + (first + i) % WIDTH] = sums[i];
  }
}

#if OPERATION != SUM
// A channel's output is (x - mean) * slope + level, and backward, gain * grad more.
struct alignas(16) Line { float mean, slope, level, gain; };

// Read before the sums are, so that the wait for them is hidden.
struct Parameters {
  float origin[1], scale, second, third, fourth;
  INLINE void read(const Tensors& tensors, Index channel) {
    load_origins(origin, tensors, channel);
    scale = load_one(tensors.x1 + channel), second = load_one(tensors.x2 + channel);
#if OPERATION == BATCHNORM_BACKWARD || defined(MOMENTUM)
    third = load_one(tensors.x3 + channel);
#endif
#ifdef MOMENTUM
    fourth = load_one(tensors.x4 + channel);
#endif
  }
};

INLINE Line conclude(float first, float second, Parameters given, const Tensors& tensors, Index channel, bool writes) {
  constexpr Index COUNT = REDUCES_N ? N : M;
  constexpr float SHARE = 1.0 / COUNT;
#if OPERATION == BATCHNORM
  const float shift = first * SHARE, mean = given.origin[0] + shift, spread = second * SHARE - shift * shift;
  const float variance = spread < 0 ? 0 : spread, inverse = rsqrtf(variance + EPS);
  if (writes) {
    tensors.out1[channel] = mean, tensors.out2[channel] = inverse;
#ifdef MOMENTUM
    constexpr float UNBIASED = COUNT / (COUNT - (COUNT > 1) + 0.0);
    tensors.out3[channel] = given.third * (1.0f - MOMENTUM) + mean * MOMENTUM;
    tensors.out4[channel] = given.fourth * (1.0f - MOMENTUM) + variance * UNBIASED * MOMENTUM;
#endif
  }
  return {mean, inverse * given.scale, given.second, 0.0f};
#else
  const float inverse = given.third, gain = given.scale * inverse, dscale = second * inverse;
  if (writes) tensors.out1[channel] = dscale, tensors.out2[channel] = first;
  return {given.origin[0], -gain * inverse * dscale * SHARE, -gain * first * SHARE, gain};
#endif
}

// It goes backwards: the last round is in `held`, and those just before it are likely to be in a cache.
INLINE void apply(const Line* shared_lines, Round& held, const Tensors& tensors, Share share) {
  Line lines[WIDTH];
#pragma unroll
  for (int w = 0; w < WIDTH; w++) lines[w] = shared_lines[w * LANES];
#pragma unroll 1
  for (Index round = ROUNDS - 1;;) {
#pragma unroll
    for (int u = 0; u < AT_ONCE; u++) {
      const Index item = share.item(round, u);
      float run[VECTOR];
#pragma unroll
      for (int i = 0; i < VECTOR; i++) {
        const Line& line = lines[i % WIDTH];
        run[i] = (held.x[u][i] - line.mean) * line.slope + line.level;
        if (OPERATION == BATCHNORM_BACKWARD) run[i] += line.gain * held.led[u][i];
      }
      if constexpr (OPERATION == BATCHNORM) apply_chain(run, tensors, 0, share.m(share.readable(item)), share.n(share.readable(item)));
      if (item < ITEMS) store_outputs(run, tensors, 0, share.m(item), share.n(item));
    }
    if (--round < 0) break;
    held.read(tensors, share, round);
  }
}
#endif

extern "C" __global__ void __launch_bounds__(THREADS)
#if PASS == BOTH && SPLIT > 1
__cluster_dims__(SPLIT, 1, 1)
#endif
channels(const Tensors tensors, float* workspace) {
  __shared__ float parts[GROUPS][TOTALS], totals[TOTALS];
  const Index slab = blockIdx.x / BLOCKS_PER_SLAB, split = blockIdx.x % BLOCKS_PER_SLAB;
  const int lane = REDUCES_N ? threadIdx.x / DEPTH : threadIdx.x % LANES, depth = REDUCES_N ? threadIdx.x % DEPTH : threadIdx.x / LANES;
  const Index wanted = slab * SLAB + lane * WIDTH;
  const Share share{min(wanted, KEPT - WIDTH), split * DEPTH + depth, wanted < KEPT};
  const Index concluded = slab * SLAB + threadIdx.x;  // the channel that this thread draws conclusions for
  const bool concludes = threadIdx.x < SLAB && concluded < KEPT;
#if OPERATION != SUM
  Parameters given;
  if (PASS != TOTALLING && concludes) given.read(tensors, concluded);
#endif

  Round held;
  if constexpr (PASS == APPLYING) {
    if constexpr (OPERATION != SUM) held.read(tensors, share, ROUNDS - 1);
    wait_for_the_last_kernel();
#pragma unroll
    for (int turn = 0; turn < ceil_div(GROUPS * TOTALS, THREADS); turn++) {
      const int i = threadIdx.x + turn * THREADS, group = i / TOTALS;
      float sum = 0;
#pragma unroll 16
      for (int other = 0; other < SPLIT; other += GROUPS)
        if (group + other < SPLIT) sum += __ldcg(workspace + (slab * SPLIT + group + other) * TOTALS + i % TOTALS);
      if (group < GROUPS) parts[group][i % TOTALS] = sum;
    }
  } else {
    if constexpr (PASS == TOTALLING) let_the_next_kernel_start();
    float sums[SUMS * WIDTH] = {};
    add_up(sums, held, tensors, share);
    join_warp<REDUCES_N ? 1 : LANES, SUMS * WIDTH>(parts[(REDUCES_N ? depth : threadIdx.x) / 32] + lane * WIDTH, sums, 0, true);
  }
  __syncthreads();
  for (int i = threadIdx.x; i < TOTALS; i += THREADS) {
    float sum = 0;
#pragma unroll
    for (int group = 0; group < GROUPS; group++) sum += parts[group][i];
    if constexpr (PASS == TOTALLING) workspace[(Index)blockIdx.x * TOTALS + i] = sum;
    else totals[i] = sum;
  }
  if constexpr (PASS == TOTALLING) return;

  float whole[SUMS] = {};
#if PASS == BOTH && SPLIT > 1
  cluster_sync();
  if (concludes)
#pragma unroll
    for (int i = 0; i < SUMS * SPLIT; i++) whole[i % SUMS] += read_from_block(totals + i % SUMS * SLAB + threadIdx.x, i / SUMS);
  // A block's totals die with it, so it must not end before its partners have read them.
  asm volatile("barrier.cluster.arrive;" ::: "memory");
#else
  __syncthreads();
  if (concludes)
    for (int s = 0; s < SUMS; s++) whole[s] = totals[s * SLAB + threadIdx.x];
#endif

#if OPERATION == SUM
  if (concludes && split == 0) tensors.out[OUT_OFFSET(0, REDUCES_N ? concluded : 0, REDUCES_N ? 0 : concluded)] = narrow<TypeOut>(whole[0]);
#else
  __shared__ Line lines[WIDTH][LANES];
  if (concludes) lines[threadIdx.x % WIDTH][threadIdx.x / WIDTH] = conclude(whole[0], whole[1], given, tensors, concluded, split == 0);
  __syncthreads();
  if (share.is_real) apply(lines[0] + lane, held, tensors, share);
#endif
#if PASS == BOTH && SPLIT > 1
  asm volatile("barrier.cluster.wait;" ::: "memory");
#endif
}
