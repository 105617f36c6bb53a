// Matmul on the plain arithmetic units, for any shape, layout and dtype.
// Knobs: a block computes BLOCK_M x BLOCK_N, a thread TILE_M x TILE_N, in steps of BLOCK_K.
#include "operands.cuh"
#include "tile_order.cuh"

constexpr int THREADS_M = BLOCK_M / TILE_M, THREADS_N = BLOCK_N / TILE_N, THREADS = THREADS_M * THREADS_N;

__host__ __device__ constexpr int widest_run(int count) { return count % 4 == 0 ? 4 : count % 2 == 0 ? 2 : 1; }

// One operand's slice of a K step. In shared memory it has the sums' type, and is k-outermost whatever its layout,
// so that a thread reads its rows with one wide load.
template <class Operand, int ROWS> struct Slice {
  using T = typename Operand::Type;
  static constexpr Index EXTENT = Operand::ROWS;
  // The padding spreads a transposing store over the banks.
  static constexpr int PITCH = (ROWS + 3) / 4 * 4 + 4, SUMS = BLOCK_K * PITCH;
  static constexpr bool ALONG_K = Operand::K_MAJOR;
  static constexpr int LENGTH = ALONG_K ? BLOCK_K : ROWS;
  // A run must not straddle the operand's edge.
  static constexpr int RUN = smaller(smaller(widest_run(LENGTH), Operand::RUN), widest_run((ALONG_K ? K : EXTENT) % 4));
  static constexpr int RUNS = ROWS * BLOCK_K / RUN, PER_THREAD = ceil_div(RUNS, THREADS);
  // Fetching a step ahead hides the latency, but only while the registers last.
  static constexpr bool PREFETCH = PER_THREAD * RUN * sizeof(Sum) <= 128;

  const Tensors& tensors;
  const T* tensor;
  Index batch, first_row;
  Sum held[PREFETCH ? PER_THREAD : 1][RUN];

  static INLINE int row_of(int run) { return ALONG_K ? run / (LENGTH / RUN) : run % (LENGTH / RUN) * RUN; }
  static INLINE int k_of(int run) { return ALONG_K ? run % (LENGTH / RUN) * RUN : run / (LENGTH / RUN); }

  INLINE void read(Sum (&values)[RUN], int run, int step) const {
    const Index row = first_row + row_of(run), k = (Index)step * BLOCK_K + k_of(run);
    const bool inside = (RUNS % THREADS == 0 || run < RUNS) && (EXTENT % ROWS == 0 || row < EXTENT) && (K % BLOCK_K == 0 || k < K);
    const Place place = Operand::at(batch, row, k);
    load_run<Operand::STRIDE, Operand::ALIGN, RUN>(values, tensor + place.offset, inside && place.inside);
    if constexpr (DEQUANTISES && same_type<Operand, OperandB>) {
#pragma unroll
      for (int i = 0; i < RUN; i++)
        if (inside) values[i] = DEQUANTISED(values[i], tensors, batch, row + i * !ALONG_K, k + i * ALONG_K);
    }
  }

  static INLINE void write(Sum* shared, const Sum (&values)[RUN], int run) {
    if (RUNS % THREADS != 0 && run >= RUNS) return;
    Sum* first = (Sum*)__builtin_assume_aligned(shared + k_of(run) * PITCH + row_of(run), ALONG_K ? sizeof(Sum) : smaller(sizeof(Sum) * RUN, 16));
#pragma unroll
    for (int i = 0; i < RUN; i++) first[ALONG_K ? i * PITCH : i] = in_mode<T>(values[i]);
  }

  INLINE void fetch(int step) {
    if constexpr (PREFETCH) {
#pragma unroll
      for (int i = 0; i < PER_THREAD; i++) read(held[i], threadIdx.x + i * THREADS, step);
    }
  }

  INLINE void commit(Sum* shared, int step) {
    if constexpr (PREFETCH) {
#pragma unroll
      for (int i = 0; i < PER_THREAD; i++) write(shared, held[i], threadIdx.x + i * THREADS);
    } else {
      for (int run = threadIdx.x; run < RUNS; run += THREADS) {
        read(held[0], run, step);
        write(shared, held[0], run);
      }
    }
  }
};

// A thread's tile is cut into runs of up to 4, interleaved with its neighbours' runs, so that a warp
// reads consecutive shared memory and writes consecutive outputs.
template <int TILE, int LANES> INLINE int place(int lane, int i) {
  constexpr int RUN = widest_run(TILE);
  return (i / RUN * LANES + lane) * RUN + i % RUN;
}

template <int LANES, int TILE> INLINE void read_fragment(Sum (&fragment)[TILE], const Sum* row, int lane) {
  constexpr int RUN = widest_run(TILE);
  struct alignas(smaller(sizeof(Sum) * RUN, 16)) Run { Sum values[RUN]; };
#pragma unroll
  for (int i = 0; i < TILE; i += RUN) {
    const Run run = *(const Run*)(row + place<TILE, LANES>(lane, i));
#pragma unroll
    for (int j = 0; j < RUN; j++) fragment[i + j] = run.values[j];
  }
}

using SliceA = Slice<OperandA, BLOCK_M>;
using SliceB = Slice<OperandB, BLOCK_N>;

extern "C" __global__ void __launch_bounds__(THREADS) matmul_simt(const Tensors tensors) {
  extern __shared__ __align__(16) Sum shared[];  // two stages, each A then B
  constexpr int STAGE = SliceA::SUMS + SliceB::SUMS;

  const Tile tile = tile_at<ceil_div(M, BLOCK_M), ceil_div(N, BLOCK_N), 8>(blockIdx.x);
  SliceA a{tensors, tensors.A_TENSOR, tile.batch, (Index)tile.row * BLOCK_M};
  SliceB b{tensors, tensors.B_TENSOR, tile.batch, (Index)tile.column * BLOCK_N};
  const int lane_m = threadIdx.x / THREADS_N, lane_n = threadIdx.x % THREADS_N;
  Sum sums[TILE_M][TILE_N] = {};

  const Steps steps = steps_of(tile.batch, BLOCK_K);
  if (steps.first < steps.end) a.fetch(steps.first), b.fetch(steps.first);
#pragma unroll 1
  for (int step = steps.first; step < steps.end; step++) {
    // With two stages one barrier is enough: this stage was last read two steps ago.
    Sum* stage = shared + step % 2 * STAGE;
    a.commit(stage, step);
    b.commit(stage + SliceA::SUMS, step);
    __syncthreads();
    if (step + 1 < steps.end) a.fetch(step + 1), b.fetch(step + 1);
#pragma unroll 16
    for (int k = 0; k < BLOCK_K; k++) {
      Sum from_a[TILE_M], from_b[TILE_N];
      read_fragment<THREADS_M>(from_a, stage + k * SliceA::PITCH, lane_m);
      read_fragment<THREADS_N>(from_b, stage + SliceA::SUMS + k * SliceB::PITCH, lane_n);
#pragma unroll
      for (int i = 0; i < TILE_M; i++)
#pragma unroll
        for (int j = 0; j < TILE_N; j++) sums[i][j] += from_a[i] * from_b[j];
    }
  }

  constexpr int RUN = widest_run(TILE_N);
#pragma unroll
  for (int i = 0; i < TILE_M; i++)
#pragma unroll
    for (int j = 0; j < TILE_N; j += RUN) {
      Sum run[RUN];
#pragma unroll
      for (int r = 0; r < RUN; r++) run[r] = sums[i][j + r];
      finish(run, tensors, tile.batch, a.first_row + place<TILE_M, THREADS_M>(lane_m, i),
             b.first_row + place<TILE_N, THREADS_N>(lane_n, j));
    }
}
