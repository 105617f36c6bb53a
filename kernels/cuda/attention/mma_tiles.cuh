// The tiles of Q, K and V that the mma.sync attention kernels keep in shared memory.
#pragma once
#include "ampere.cuh"

// Hides how a value was computed. Otherwise the compiler merges that arithmetic into each use, and repeats it in every step.
INLINE unsigned opaque(unsigned value) {
  asm("" : "+r"(value));
  return value;
}
template <class T> INLINE const T* opaque(const T* pointer) {
  asm("" : "+l"(pointer));
  return pointer;
}

// LINES rows of WIDTH 16-bit elements, padded with zeros to a multiple of 16. THREADS threads copy it.
template <int LINES, int WIDTH, int THREADS> struct SharedTile {
  static constexpr int COLUMNS = ceil_div(WIDTH, 16) * 16, CHUNKS = COLUMNS / 8, PITCH = 16 * CHUNKS, BYTES = LINES * PITCH;
  static_assert(WIDTH % 8 == 0, "cp.async copies chunks of 16 bytes");
  static_assert(LINES % 16 == 0, "ldmatrix loads fragments of 16 rows");

  // The swizzle permutes each SPAN chunks of a row, so that one chunk of eight consecutive rows covers all the banks.
  static constexpr int SPAN = CHUNKS % 8 == 0 ? 8 : CHUNKS % 4 == 0 ? 4 : 2;
  static INLINE unsigned offset(unsigned line, unsigned chunk) { return line * PITCH + 16 * (chunk ^ line / (8 / SPAN) % SPAN); }

  // Eight threads copy 128 bytes of a row. `locate(line, column, step)` points into row `line + step`, where `step`
  // is a constant. Rows from `count` on are not read, and become zeros.
  template <class Locate> static INLINE void copy(unsigned tile, int count, Locate locate) {
    constexpr int LINES_AT_ONCE = THREADS / 8;
    const int line = threadIdx.x / 8, chunk = threadIdx.x % 8;
#pragma unroll
    for (int step = 0; step < LINES; step += LINES_AT_ONCE) {
      if (step + LINES_AT_ONCE > LINES && line + step >= LINES) break;
      const unsigned target = tile + opaque(offset(line + step % 8, chunk)) + step / 8 * 8 * PITCH;
      const auto* source = locate(line, 8 * chunk, step);
#pragma unroll
      for (int first = 0; first < CHUNKS; first += 8) {
        const bool is_padding = first + 8 > WIDTH / 8 && first + chunk >= WIDTH / 8;
        if (first + 8 <= CHUNKS || first + chunk < CHUNKS) cp_async(target + 16 * first, source + 8 * first, line < count - step && !is_padding);
      }
    }
  }

  // Loads the 16 x 16 elements at a line and a column that are multiples of 16: as the A operand of a product, or as
  // two B operands whose K runs along the rows, or across them.
  static INLINE void load_a(unsigned (&fragment)[4], unsigned tile, int line, int column) {
    ldmatrix(fragment, address(tile, line, column, threadIdx.x % 16, threadIdx.x / 16 % 2));
  }
  static INLINE void load_b(unsigned (&fragment)[4], unsigned tile, int line, int column) {
    ldmatrix(fragment, address(tile, line, column, threadIdx.x % 8 + threadIdx.x / 16 % 2 * 8, threadIdx.x / 8 % 2));
  }
  static INLINE void load_b_transposed(unsigned (&fragment)[4], unsigned tile, int line, int column) {
    ldmatrix<true>(fragment, address(tile, line, column, threadIdx.x % 16, threadIdx.x / 16 % 2));
  }

  // One register for the lane, an XOR and a constant offset reach every fragment.
  static INLINE unsigned address(unsigned tile, int line, int column, unsigned lane_line, unsigned lane_chunk) {
    return tile + (opaque(offset(lane_line, lane_chunk)) ^ column / 8 % SPAN * 16) + line * PITCH + column / 8 / SPAN * SPAN * 16;
  }
};
