// A depthwise convolution, or its data gradient. N counts the channels, and K counts the filter taps. A thread keeps
// its channels' weights in registers, and loads each pixel of an image row once for all the outputs that use it.
//
// Knobs: a thread computes VECTOR channels of TILE adjacent outputs, on each of ROWS rows.
// The solver also defines:
//   THREADS        the threads in a block
//   PIXELS_FIRST   whether neighbouring threads take different pixels, because the channels are not contiguous
//   WHOLE_FILTERS  whether a thread needs every tap, and each channel's taps are contiguous
// The A_ macros leave out the image's last axis, which this kernel walks itself. Along it there are OUTPUTS outputs,
// TAPS taps and POSITIONS input pixels, which lie PITCH elements apart. Tap t of output q reads the pixel at START + q
// * SLIDE + t * DILATION.
#include "epilogue.cuh"

constexpr Index OUTPUT_ROWS = M / OUTPUTS, VECTORS = N / VECTOR;
constexpr Count TILES = ceil_div(OUTPUTS, TILE), STRIPS = ceil_div(OUTPUT_ROWS, ROWS);

static_assert(N % VECTOR == 0, "the channels are made of whole vectors");
static_assert(K % TAPS == 0, "the filter is made of whole rows");

// The tap through which an output of the tile reads a column of its inputs, or -1 if there is none.
__device__ constexpr int tap_between(long long column, int output) {
  const long long reach = column - (long long)output * SLIDE;
  return reach >= 0 && reach % DILATION == 0 && reach / DILATION < TAPS ? reach / DILATION : -1;
}

INLINE void accumulate_row(float (&acc)[TILE][VECTOR], const float (*weights)[VECTOR], const Tensors& tensors, Index batch,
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
        for (int i = 0; i < VECTOR; i++) acc[each][i] += round_if_fp16_alt<TypeA>(pixel[i]) * weights[tap][i];
  }
}

// A filter is stored channel by channel, so reading a tap at a time would take a load for every element.
INLINE void load_weights(float (&weights)[K][VECTOR], const Tensors& tensors, Index batch, Index n) {
  float stored[K * VECTOR];
#pragma unroll
  for (int k = 0; k < K; k++) {
    if constexpr (WHOLE_FILTERS) load_vector<1, VECTOR, VECTOR>(stored + k * VECTOR, tensors.B_TENSOR + n * K + k * VECTOR, true);
    else LOAD_OPERAND(B, weights[k], batch, 0, n, k);
  }
#pragma unroll
  for (int k = 0; k < K; k++)
#pragma unroll
    for (int i = 0; i < VECTOR; i++) weights[k][i] = round_if_fp16_alt<TypeB>(WHOLE_FILTERS ? stored[B_OFFSET(0, 0, i, k)] : weights[k][i]);
}

extern "C" __global__ void __launch_bounds__(THREADS) stencil(const Tensors tensors) {
  const Count thread = (Count)blockIdx.x * THREADS + threadIdx.x;
  const Index batch = thread / (VECTORS * TILES * STRIPS);
  if (batch >= BATCH) return;
  const Count patch = (PIXELS_FIRST ? thread : thread / VECTORS) % (TILES * STRIPS);
  const Index n = (PIXELS_FIRST ? thread / (TILES * STRIPS) : thread) % VECTORS * VECTOR;
  const Index first_output = patch % TILES * TILE, first_row = patch / TILES * ROWS;

  float weights[K][VECTOR];
  load_weights(weights, tensors, batch, n);

#pragma unroll 1
  for (Index row = first_row; row < min(first_row + ROWS, ACTUAL_M(tensors) / OUTPUTS); row++) {
    float acc[TILE][VECTOR] = {};
#pragma unroll
    for (int k = 0; k < K; k += TAPS)
      accumulate_row(acc, weights + k, tensors, batch, row * OUTPUTS, n, k, START + first_output * SLIDE);
#pragma unroll
    for (int each = 0; each < TILE; each++)
      if (OUTPUTS % TILE == 0 || first_output + each < OUTPUTS)
        store_with_epilogue(acc[each], tensors, batch, row * OUTPUTS + first_output + each, n);
  }
}
