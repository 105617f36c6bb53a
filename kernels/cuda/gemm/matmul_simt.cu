// Matmul and convolution without tensor cores, for any shape, layout and dtype.
//
// Knobs: a block computes a tile of BLOCK_M x BLOCK_N, and each of its threads TILE_M x TILE_N of that. The main loop
// takes BLOCK_K of K in each step.
#include "operands.cuh"
#include "tile_order.cuh"

constexpr int THREADS_M = BLOCK_M / TILE_M, THREADS_N = BLOCK_N / TILE_N, THREADS = THREADS_M * THREADS_N;

static_assert(BLOCK_M % TILE_M == 0 && BLOCK_N % TILE_N == 0, "the threads' tiles must tile the block's");
static_assert(TILE_N % B_COUNT == 0, "a thread holds both products of a gated output");
static_assert(THREADS <= 1024, "a block has at most 1024 threads");

__host__ __device__ constexpr int vector_width(int count) { return count % 4 == 0 ? 4 : count % 2 == 0 ? 2 : 1; }

// One operand's slice of a K step. In shared memory it has the accumulator's type and k is its outer axis, whatever its
// global layout, so that a thread reads its rows with one wide load.
template <class Operand, int ROWS> struct Slice {
  using T = typename Operand::Type;
  static constexpr Index MULTIPLE = Operand::ROWS_MULTIPLE;
  // The padding spreads a transposing store over the banks.
  static constexpr int PITCH = (ROWS + 3) / 4 * 4 + 4, ELEMENTS = BLOCK_K * PITCH;
  static constexpr bool ALONG_K = Operand::K_MAJOR;
  static constexpr int LENGTH = ALONG_K ? BLOCK_K : ROWS;
  // A vector must not cross the edge of the operand.
  static constexpr int WIDTH = smaller(smaller(vector_width(LENGTH), Operand::VECTOR_WIDTH), vector_width((ALONG_K ? K : MULTIPLE) % 4));
  static constexpr int VECTORS = ROWS * BLOCK_K / WIDTH, PER_THREAD = ceil_div(VECTORS, THREADS);
  // Loading the next step into registers hides the memory's latency, but only pays while it takes few registers.
  static constexpr bool PREFETCH = PER_THREAD * WIDTH * sizeof(Accumulator) <= 128;

  const Tensors& tensors;
  Index batch, first_row;
  Accumulator prefetched[PREFETCH ? PER_THREAD : 1][WIDTH];

  static INLINE int row_of(int vector) { return ALONG_K ? vector / (LENGTH / WIDTH) : vector % (LENGTH / WIDTH) * WIDTH; }
  static INLINE int k_of(int vector) { return ALONG_K ? vector % (LENGTH / WIDTH) * WIDTH : vector / (LENGTH / WIDTH); }

  INLINE void read(Accumulator (&values)[WIDTH], int vector, int step) const {
    const Index row = first_row + row_of(vector), k = (Index)step * BLOCK_K + k_of(vector);
    const bool inside = (VECTORS % THREADS == 0 || vector < VECTORS) && (MULTIPLE % ROWS == 0 || row < Operand::actual_rows(tensors)) &&
                        (K % BLOCK_K == 0 || k < K);
    const Place place = Operand::at(batch, row, k);
    load_vector<Operand::STRIDE, Operand::ALIGN, WIDTH>(values, Operand::tensor(tensors, row) + place.offset, inside && place.inside);
    if constexpr (DEQUANTISES && same_type<Operand, OperandB>) {
#pragma unroll
      for (int i = 0; i < WIDTH; i++)
        if (inside) values[i] = DEQUANTISED(values[i], tensors, batch, row + i * !ALONG_K, k + i * ALONG_K);
    }
  }

  static INLINE void write(Accumulator* shared, const Accumulator (&values)[WIDTH], int vector) {
    if (VECTORS % THREADS != 0 && vector >= VECTORS) return;
    constexpr int ALIGNMENT = ALONG_K ? sizeof(Accumulator) : smaller(sizeof(Accumulator) * WIDTH, 16);
    Accumulator* first = (Accumulator*)__builtin_assume_aligned(shared + k_of(vector) * PITCH + row_of(vector), ALIGNMENT);
#pragma unroll
    for (int i = 0; i < WIDTH; i++) first[ALONG_K ? i * PITCH : i] = round_if_fp16_alt<T>(values[i]);
  }

  INLINE void fetch(int step) {
    if constexpr (PREFETCH) {
#pragma unroll
      for (int i = 0; i < PER_THREAD; i++) read(prefetched[i], threadIdx.x + i * THREADS, step);
    }
  }

  INLINE void commit(Accumulator* shared, int step) {
    if constexpr (PREFETCH) {
#pragma unroll
      for (int i = 0; i < PER_THREAD; i++) write(shared, prefetched[i], threadIdx.x + i * THREADS);
    } else {
      for (int vector = threadIdx.x; vector < VECTORS; vector += THREADS) {
        read(prefetched[0], vector, step);
        write(shared, prefetched[0], vector);
      }
    }
  }
};

// A thread's tile is cut into vectors of up to 4 elements, which are interleaved with those of the neighbouring
// threads. A warp then reads consecutive shared memory and writes consecutive outputs.
template <int TILE, int LANES> INLINE int position_of(int lane, int i) {
  constexpr int WIDTH = vector_width(TILE);
  return (i / WIDTH * LANES + lane) * WIDTH + i % WIDTH;
}

template <int LANES, int TILE> INLINE void read_fragment(Accumulator (&fragment)[TILE], const Accumulator* row, int lane) {
  constexpr int WIDTH = vector_width(TILE);
  struct alignas(smaller(sizeof(Accumulator) * WIDTH, 16)) Vector { Accumulator values[WIDTH]; };
#pragma unroll
  for (int i = 0; i < TILE; i += WIDTH) {
    const Vector vector = *(const Vector*)(row + position_of<TILE, LANES>(lane, i));
#pragma unroll
    for (int j = 0; j < WIDTH; j++) fragment[i + j] = vector.values[j];
  }
}

using SliceA = Slice<OperandA, BLOCK_M>;
using SliceB = Slice<InterleavedB<1>, BLOCK_N>;

extern "C" __global__ void __launch_bounds__(THREADS) matmul_simt(const Tensors tensors) {
  extern __shared__ __align__(16) Accumulator shared[];  // each of the two stages holds A's slice and then B's
  constexpr int STAGE = SliceA::ELEMENTS + SliceB::ELEMENTS;

  const Tile tile = tile_at<ceil_div(M, BLOCK_M), ceil_div(B_COUNT * N, BLOCK_N), 8>(blockIdx.x);
  if (is_past_actual_size(tile, BLOCK_M, tensors)) return;
  SliceA a{tensors, tile.batch, (Index)tile.row * BLOCK_M};
  SliceB b{tensors, tile.batch, (Index)tile.column * BLOCK_N};
  const int lane_m = threadIdx.x / THREADS_N, lane_n = threadIdx.x % THREADS_N;
  Accumulator acc[TILE_M][TILE_N] = {};

  const KRange steps = k_range_of(tile.batch, BLOCK_K);
  if (steps.first < steps.end) a.fetch(steps.first), b.fetch(steps.first);
#pragma unroll 1
  for (int step = steps.first; step < steps.end; step++) {
    // With two stages one barrier is enough: this stage was last read two steps ago.
    Accumulator* stage = shared + step % 2 * STAGE;
    a.commit(stage, step);
    b.commit(stage + SliceA::ELEMENTS, step);
    __syncthreads();
    if (step + 1 < steps.end) a.fetch(step + 1), b.fetch(step + 1);
#pragma unroll 16
    for (int k = 0; k < BLOCK_K; k++) {
      Accumulator from_a[TILE_M], from_b[TILE_N];
      read_fragment<THREADS_M>(from_a, stage + k * SliceA::PITCH, lane_m);
      read_fragment<THREADS_N>(from_b, stage + SliceA::ELEMENTS + k * SliceB::PITCH, lane_n);
#pragma unroll
      for (int i = 0; i < TILE_M; i++)
#pragma unroll
        for (int j = 0; j < TILE_N; j++) acc[i][j] += from_a[i] * from_b[j];
    }
  }

  constexpr int WIDTH = vector_width(TILE_N);
#pragma unroll
  for (int i = 0; i < TILE_M; i++)
#pragma unroll
    for (int j = 0; j < TILE_N; j += WIDTH) {
      Accumulator products[B_COUNT][WIDTH / B_COUNT];
#pragma unroll
      for (int r = 0; r < WIDTH; r++) products[r % B_COUNT][r / B_COUNT] = acc[i][j + r];
      store_with_epilogue(products[0], tensors, tile.batch, a.first_row + position_of<TILE_M, THREADS_M>(lane_m, i),
                          (b.first_row + position_of<TILE_N, THREADS_N>(lane_n, j)) / B_COUNT, products[B_COUNT - 1]);
    }
}
