// Matmul of few rows, whose time is that of reading B once: sm_80 and later. B goes straight from memory into
// registers, where narrow weights are widened, and takes the place of the instruction's 16 rows; A's rows are its
// columns. A sum may take its terms in any order, so each lane reads 16 bytes in a row and calls them its fragment.
//
// Knobs: a block computes BLOCK_N columns; its WARPS take steps of K in turns, and have STAGES of them in flight;
// with PREFETCH, one more is on its way into L2.
// From the solver: Operand, the 16-bit type that is multiplied; PREPACKED if B is as pack_nibbles.cu leaves it;
// SPAN, the part of a step that has one scale and one zero point.
#include "operands.cuh"
#include "early.cuh"
#include "mma.cuh"

constexpr int TILES = BLOCK_N / 16, TOKEN_TILES = ceil_div(M, 8), COLUMNS = ceil_div(N, BLOCK_N);
constexpr int CHUNKS = PREPACKED ? 4 : 2 / sizeof(TypeB);  // of 8 weights, in a lane's 16 bytes
constexpr int STEP = 32 * CHUNKS, SPANS = STEP / SPAN;
constexpr int PITCH = BLOCK_N + 4;  // of the warps' sums; the padding spreads their stores over the banks

template <bool CONVERTS> INLINE unsigned as_operands(unsigned pair) { return CONVERTS ? f16_pair_as_bf16(pair) : pair; }

INLINE unsigned subtract(unsigned a, unsigned b) {
  unsigned result;
  // Only sm_90 has a subtraction for bf16.
  if constexpr (same_type<Operand, f16>) asm("sub.f16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
  else asm("fma.rn.bf16x2 %0, %2, %3, %1;" : "=r"(result) : "r"(a), "r"(b), "r"(0xbf80bf80));
  return result;
}

// Weights 2 * pair and 2 * pair + 1 of a lane's 16 bytes.
template <class T> INLINE unsigned widened(const unsigned (&words)[4], int pair) {
  if constexpr (PREPACKED) {
    // A nibble in the low bits of 1024 (f16) or 128 (bf16) is added to that number.
    constexpr unsigned BASE = same_type<Operand, f16> ? 0x64006400 : 0x43004300;
    unsigned biased;
    asm("lop3.b32 %0, %1, 0x000f000f, %2, 0xea;" : "=r"(biased) : "r"(words[pair / 4] >> pair % 4 * 4), "r"(BASE));
    return subtract(biased, BASE + (B_IS_SIGNED ? 0x00080008 : 0));
  } else if constexpr (sizeof(T) == 2) {
    return as_operands<!same_type<T, Operand>>(words[pair]);
  } else {
    T items[4];
    memcpy(items, &words[pair / 2], 4);
    return narrow_pair<Operand>(widen(items[pair % 2 * 2]), widen(items[pair % 2 * 2 + 1]));
  }
}

struct Lane {
  Index batch, first_n;
  int row, quarter;

  INLINE Index column(int tile, int half) const {
    const Index n = first_n + 16 * tile + 8 * half + row;
    return N % BLOCK_N ? min(n, N - 1) : n;
  }
  INLINE Index k_of(Index step, int chunk) const { return step * STEP + (PREPACKED ? 32 * chunk + 8 * quarter : 8 * (CHUNKS * quarter + chunk)); }

  INLINE const void* weights_at(const Tensors& tensors, Index step, int tile, int half) const {
    const Index n = column(tile, half);
    if constexpr (!PREPACKED) return tensors.B_TENSOR + B_OFFSET(batch, 0, n, k_of(step, 0));
    const long long strip = batch % (BATCH / SPLITS) * ceil_div(N, 16) + n / 16;
    return (const uint4*)tensors.B_TENSOR + ((strip * ceil_div(K, STEP) + step) * 2 + half) * 32 + threadIdx.x % 32;
  }

  // Brings a step into L2. Unlike a stage, this holds no registers.
  INLINE void prefetch(const Tensors& tensors, Index step) const {
#pragma unroll
    for (int i = 0; i < 2 * TILES; i++)
      if (PREPACKED || K % STEP == 0 || k_of(step, 0) < K) prefetch_to_l2(weights_at(tensors, step, i / 2, i % 2));
#if HAS_SCALES
    const Index n = min(first_n + Index(threadIdx.x % 32) * BLOCK_N / 32, N - 1), k = step * STEP;
    prefetch_to_l2(&B_SCALE(tensors, batch, n, k));
#endif
  }
};

// What a lane needs for one step, as it came from memory.
struct Stage {
  unsigned weights[TILES][2][4], tokens[TOKEN_TILES][CHUNKS][4];
  TypeScale scales[TILES][2][SPANS];
  TypeZero zeros[TILES][2][SPANS];

  INLINE void load(const Tensors& tensors, Lane lane, Index step) {
    auto is_inside = [&](int chunk) { return K % STEP == 0 || lane.k_of(step, chunk) < K; };
#pragma unroll
    for (int i = 0; i < 2 * TILES; i++) {
      const void* address = lane.weights_at(tensors, step, i / 2, i % 2);
      unsigned(&words)[4] = weights[i / 2][i % 2];
      words[0] = words[1] = words[2] = words[3] = 0;
      // Weights are read once, so they stay out of L1, where the other blocks look for A.
      // The rest of the 256 bytes is for the next warps.
      if (PREPACKED || is_inside(0))
        asm volatile("ld.global.nc.L1::no_allocate.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "l"(address));
    }
#pragma unroll
    for (int i = 0; i < 2 * TILES * SPANS; i++) {
      [[maybe_unused]] const Index n = lane.column(i / 2 % TILES, i % 2), k = min(step * STEP + i / (2 * TILES) * SPAN, K - 1);
      scales[i / 2 % TILES][i % 2][i / (2 * TILES)] = B_SCALE(tensors, lane.batch, n, k);
      zeros[i / 2 % TILES][i % 2][i / (2 * TILES)] = B_ZERO(tensors, lane.batch, n, k);
    }
#pragma unroll
    for (int i = 0; i < TOKEN_TILES * CHUNKS; i++) {
      const Index m = i / CHUNKS * 8 + lane.row, k = lane.k_of(step, i % CHUNKS);
      load_whole(tokens[i / CHUNKS][i % CHUNKS], tensors.A_TENSOR + A_OFFSET(lane.batch, m, 0, k), (M % 8 == 0 || m < M) && is_inside(i % CHUNKS));
    }
  }

  // Adds the products of one tile over one span.
  INLINE void multiply(float (&sums)[TOKEN_TILES][4], int tile, int span) const {
#pragma unroll
    for (int pair = span * SPAN / 8; pair < (span + 1) * SPAN / 8; pair += 2) {
      unsigned fragment[4];
#pragma unroll
      for (int i = 0; i < 4; i++) {
        fragment[i] = widened<TypeB>(weights[tile][i % 2], pair + i / 2);
        const float zero = widen(zeros[tile][i % 2][span]);
        if constexpr (HAS_ZEROS) fragment[i] = subtract(fragment[i], narrow_pair<Operand>(zero, zero));
      }
#pragma unroll
      for (int j = 0; j < TOKEN_TILES; j++) {
        const unsigned* pairs = tokens[j][pair / 4] + pair % 4;
        mma(sums[j], fragment, as_operands<!same_type<TypeA, Operand>>(pairs[0]), as_operands<!same_type<TypeA, Operand>>(pairs[1]));
      }
    }
  }

  // Scaling a span's sums is exact, and cheaper than scaling its weights.
  INLINE void add_to(float (&sums)[TILES][TOKEN_TILES][4]) const {
#pragma unroll
    for (int span = 0; span < SPANS; span++)
#pragma unroll
      for (int tile = 0; tile < TILES; tile++) {
        float parts[TOKEN_TILES][4] = {};
        multiply(HAS_SCALES ? parts : sums[tile], tile, span);
#pragma unroll
        for (int i = 0; i < 4 * TOKEN_TILES * HAS_SCALES; i++)
          sums[tile][i / 4][i % 4] += parts[i / 4][i % 4] * (float)widen(scales[tile][i % 4 / 2][span]);
      }
  }
};

extern "C" __global__ void __launch_bounds__(32 * WARPS) matmul_skinny(const Tensors tensors) {
  extern __shared__ float shared[];  // each warp's sums, M by PITCH
  if constexpr (SPLITS > 1) let_the_next_kernel_start();
  const int warp = threadIdx.x / 32;
  const Lane lane = {Index(blockIdx.x / COLUMNS), Index(blockIdx.x % COLUMNS) * BLOCK_N, int(threadIdx.x % 32 / 4), int(threadIdx.x % 4)};
  const Steps steps = steps_of(lane.batch, STEP);

  Stage stages[STAGES];
  float sums[TILES][TOKEN_TILES][4] = {};
#pragma unroll
  for (int i = 0; i < STAGES; i++)
    if (steps.first + warp + i * WARPS < steps.end) stages[i].load(tensors, lane, steps.first + warp + i * WARPS);
  if (PREFETCH && steps.first + warp + STAGES * WARPS < steps.end) lane.prefetch(tensors, steps.first + warp + STAGES * WARPS);
#pragma unroll 1
  for (Index first = steps.first + warp; first < steps.end; first += STAGES * WARPS)
#pragma unroll
    for (int i = 0; i < STAGES; i++) {
      if (first + i * WARPS < steps.end) stages[i].add_to(sums);
      if (first + (i + STAGES) * WARPS < steps.end) stages[i].load(tensors, lane, first + (i + STAGES) * WARPS);
      if (PREFETCH && first + (i + STAGES + 1) * WARPS < steps.end) lane.prefetch(tensors, first + (i + STAGES + 1) * WARPS);
    }

#pragma unroll
  for (int tile = 0; tile < TILES; tile++)
#pragma unroll
    for (int i = 0; i < 4 * TOKEN_TILES; i++)
      if (const int m = i / 4 * 8 + 2 * lane.quarter + i % 2; m < M)
        shared[(warp * M + m) * PITCH + 16 * tile + i % 4 / 2 * 8 + lane.row] = sums[tile][i / 4][i % 4];
  __syncthreads();
  for (int i = threadIdx.x; i < M * BLOCK_N; i += 32 * WARPS) {
    float total[1] = {};
#pragma unroll
    for (int each = 0; each < WARPS; each++) total[0] += shared[(each * M + i / BLOCK_N) * PITCH + i % BLOCK_N];
    finish(total, tensors, lane.batch, i / BLOCK_N, lane.first_n + i % BLOCK_N);
  }
}
