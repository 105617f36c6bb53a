// A depthwise convolution, or its gradient for the data. The columns are the channels, and K is the taps.
// A thread keeps its channels' weights in registers, and loads each pixel of a line once for all that need it.
//
// Knobs: a thread takes VECTOR channels of TILE outputs side by side, on each of ROWS lines.
// From the solver: THREADS; PIXELS_FIRST if channels are not contiguous; WHOLE_FILTERS if a thread needs
// every tap, and a channel's lie together; and the image's last axis, which
// the A_ macros leave out: tap t of TAPS for output q of OUTPUTS is at START + q * SLIDE + t * DILATION,
// which is inside if it is from 0 to POSITIONS, and positions are PITCH apart.
#include "chain.cuh"

constexpr Index LINES = M / OUTPUTS, VECTORS = N / VECTOR;
constexpr Count TILES = ceil_div(OUTPUTS, TILE), STRIPS = ceil_div(LINES, ROWS);

// The tap that takes a column of the tile's inputs to one of its outputs, or -1.
__device__ constexpr int tap_between(long long column, int output) {
  const long long reach = column - (long long)output * SLIDE;
  return reach >= 0 && reach % DILATION == 0 && reach / DILATION < TAPS ? reach / DILATION : -1;
}

INLINE void add_line(float (&sums)[TILE][VECTOR], const float (*weights)[VECTOR], const Tensors& tensors, Index batch,
                     Index m, Index n, Index k, Index origin) {
#pragma unroll
  for (int use = 0; use < TILE * TAPS; use++) {
    const int output = use / TAPS;
    const long long column = (long long)output * SLIDE + use % TAPS * (long long)DILATION;
    bool is_first_use = true;
#pragma unroll
    for (int earlier = 0; earlier < TILE; earlier++) is_first_use &= earlier >= output || tap_between(column, earlier) < 0;
    if (!is_first_use) continue;
    const Index position = origin + (Index)column;
    float pixel[VECTOR];
    gather<A_ALONG_N>(pixel, tensors.A_TENSOR, [&](int i) {
      return Place(A_OFFSET(batch, m, n + i, k) + position * PITCH, A_INSIDE(batch, m, n + i, k) & ((Count)position < POSITIONS));
    });
#pragma unroll
    for (int each = 0; each < TILE; each++)
      if (const int tap = tap_between(column, each); tap >= 0)
#pragma unroll
        for (int i = 0; i < VECTOR; i++) sums[each][i] += in_mode<TypeA>(pixel[i]) * weights[tap][i];
  }
}

// A filter is stored channel by channel, so reading a tap at a time would take a load for every element.
INLINE void load_weights(float (&weights)[K][VECTOR], const Tensors& tensors, Index batch, Index n) {
  float stored[K * VECTOR];
#pragma unroll
  for (int k = 0; k < K; k++) {
    if constexpr (WHOLE_FILTERS) load_run<1, VECTOR, VECTOR>(stored + k * VECTOR, tensors.B_TENSOR + n * K + k * VECTOR, true);
    else LOAD_OPERAND(B, weights[k], batch, 0, n, k);
  }
#pragma unroll
  for (int k = 0; k < K; k++)
#pragma unroll
    for (int i = 0; i < VECTOR; i++) weights[k][i] = in_mode<TypeB>(WHOLE_FILTERS ? stored[B_OFFSET(0, 0, i, k)] : weights[k][i]);
}

extern "C" __global__ void __launch_bounds__(THREADS) stencil(const Tensors tensors) {
  const Count thread = (Count)blockIdx.x * THREADS + threadIdx.x;
  const Index batch = thread / (VECTORS * TILES * STRIPS);
  if (batch >= BATCH) return;
  const Count patch = (PIXELS_FIRST ? thread : thread / VECTORS) % (TILES * STRIPS);
  const Index n = (PIXELS_FIRST ? thread / (TILES * STRIPS) : thread) % VECTORS * VECTOR;
  const Index first_output = patch % TILES * TILE, first_line = patch / TILES * ROWS;

  float weights[K][VECTOR];
  load_weights(weights, tensors, batch, n);

#pragma unroll 1
  for (Index line = first_line; line < min(first_line + ROWS, LINES); line++) {
    float sums[TILE][VECTOR] = {};
#pragma unroll
    for (int k = 0; k < K; k += TAPS)
      add_line(sums, weights + k, tensors, batch, line * OUTPUTS, n, k, START + first_output * SLIDE);
#pragma unroll
    for (int each = 0; each < TILE; each++)
      if (OUTPUTS % TILE == 0 || first_output + each < OUTPUTS)
        finish(sums[each], tensors, batch, line * OUTPUTS + first_output + each, n);
  }
}
