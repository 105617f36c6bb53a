// How the operands of matmul_mma.cu travel: from global memory to swizzled shared memory, and on to fragments.
#pragma once
#include "operands.cuh"
#include "ampere.cuh"

constexpr int WARPS_N = BLOCK_N / WARP_N, THREADS = 32 * (BLOCK_M / WARP_M) * WARPS_N;
constexpr int CHUNK = 16 / sizeof(TypeA);  // the elements in 16 bytes, which is one copy and one line of an ldmatrix
#if __CUDA_ARCH__ >= 800
constexpr bool HAS_CP_ASYNC = true;
#else
constexpr bool HAS_CP_ASYNC = false;
#endif

// One operand's slice of a K step. It keeps its global layout in shared memory, because ldmatrix can transpose it.
template <class Operand, int ROWS, int WARP_ROWS> struct Slice {
  static constexpr bool K_MAJOR = Operand::K_MAJOR;
  static constexpr int LINES = K_MAJOR ? ROWS : BLOCK_K, CHUNKS_PER_LINE = (K_MAJOR ? BLOCK_K : ROWS) / CHUNK;
  static constexpr int PITCH = 16 * CHUNKS_PER_LINE, BYTES = LINES * PITCH;
  static constexpr int COPIES = ceil_div(BYTES / 16, THREADS);  // by each thread
  // The swizzle permutes chunks in groups of this many: the largest power of two that divides a line, up to 8.
  static constexpr int SWIZZLE = smaller(CHUNKS_PER_LINE & -CHUNKS_PER_LINE, 8);

  // Puts the same chunk of eight consecutive lines in different banks. The pattern repeats every 8 lines and every
  // SWIZZLE chunks, so whole periods of the constant `more_` parts become an instruction's immediate offset.
  static INLINE unsigned swizzled(unsigned line, unsigned chunk, int more_lines, int more_chunks) {
    line += more_lines % 8, chunk += more_chunks % SWIZZLE;
    const unsigned periods = more_lines / 8 * 8 * PITCH + more_chunks / SWIZZLE * SWIZZLE * 16;
    return line * PITCH + 16 * (chunk ^ line / (8 / SWIZZLE) % SWIZZLE) + periods;
  }

  // A thread's copy number i. Its line and chunk are split into the thread's part and a constant.
  struct Copy {
    unsigned line, chunk;
    int more_lines;
    bool exists;
    INLINE explicit Copy(int i) {
      const unsigned place = threadIdx.x + i * THREADS % CHUNKS_PER_LINE;
      line = place / CHUNKS_PER_LINE, chunk = place % CHUNKS_PER_LINE, more_lines = i * THREADS / CHUNKS_PER_LINE;
      exists = (i + 1) * THREADS <= BYTES / 16 || line + more_lines < LINES;
    }
    INLINE Index row() const { return K_MAJOR ? (Index)line + more_lines : (Index)chunk * CHUNK; }
    INLINE Index k() const { return K_MAJOR ? (Index)chunk * CHUNK : (Index)line + more_lines; }
    INLINE unsigned target() const { return swizzled(line, chunk, more_lines, 0); }
  };

  const Tensors& tensors;
  const Index batch, first_row;
  uint4 in_flight[HAS_CP_ASYNC ? 1 : COPIES];  // without cp.async, copies pass through registers

  // Starts one of PARTS equal shares of a step's copies, if `is_wanted`. Whatever lies outside the operand becomes
  // zeros, which pads every ragged edge and every image.
  template <int PARTS> INLINE void start_copies(int part, unsigned slice, int step, bool is_wanted) {
    const Index first_k = (Index)step * BLOCK_K;
    // Offsets are taken from the first copy's. In a matrix those distances are constants, so one pointer serves all.
    const Index origin = Operand::at(batch, first_row + Copy(0).row(), first_k + Copy(0).k()).offset;
#pragma unroll
    for (int i = 0; i < COPIES; i++) {
      if (i * PARTS / COPIES != part) continue;
      const Copy copy(i);
      const Index row = first_row + copy.row(), k = first_k + copy.k();
      const Place place = Operand::at(batch, row, k);
      const bool has_row = Operand::ROWS_MULTIPLE % ROWS == 0 || row < Operand::actual_rows(tensors);
      const bool inside = has_row & (K % BLOCK_K == 0 || k < K) & place.inside;
      const auto* source = Operand::tensor(tensors, row) + origin + (place.offset - origin);
      if constexpr (HAS_CP_ASYNC) cp_async_if(is_wanted & copy.exists, slice + copy.target(), source, inside);
      else load_bits(in_flight[i], source, is_wanted & copy.exists & inside);
    }
  }

  INLINE void land_copies(unsigned slice) const {
    if constexpr (!HAS_CP_ASYNC) {
#pragma unroll
      for (int i = 0; i < COPIES; i++)
        if (const Copy copy(i); copy.exists) store_shared(slice + copy.target(), in_flight[i]);
    }
  }

  // Loads a warp's fragments for 32 bytes of K, the `depth`th of the step. Each is four 8 x 8 matrices, and each group of
  // eight lanes says which half of the 16 rows, and which half of those bytes, one of them covers.
  static INLINE void load(unsigned (&fragments)[WARP_ROWS / 16][4], unsigned slice, unsigned warp_row, int depth,
                          unsigned row_half, unsigned k_half) {
    const unsigned line = threadIdx.x % 8;
#pragma unroll
    for (int i = 0; i < WARP_ROWS / 16; i++) {
      const unsigned offset = K_MAJOR ? swizzled(warp_row + 8 * row_half + line, k_half, 16 * i, 2 * depth)
                                      : swizzled(8 * k_half + line, warp_row / 8 + row_half, 16 * depth, 2 * i);
      ldmatrix<!K_MAJOR>(fragments[i], slice + offset);
      if constexpr (FP16_ALT) {
#pragma unroll
        for (unsigned& pair : fragments[i]) pair = f16_pair_as_bf16(pair);
      }
    }
  }
};
