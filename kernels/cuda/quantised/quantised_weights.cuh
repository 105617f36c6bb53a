// Turns a stage's integer weights into wgmma's register operand.
//
// For each slice of 16 along K, a thread supplies four registers. Register i has k = 2 (lane % 4) + 8 (i / 2) and the
// next k, in the instruction's row lane / 4 + 8 (i % 2). Those two rows stand for two adjacent columns of the output,
// so the epilogue can store them together.
#pragma once
#include "quantised_layout.cuh"

constexpr bool IS_F16 = same_type<Operand, f16>;

// These write wgmma's registers. They are volatile so that they stay behind the wait that frees those.
INLINE unsigned multiply_pairs(unsigned a, unsigned b) {
  unsigned result;
  if constexpr (IS_F16) asm volatile("mul.rn.f16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
  else asm volatile("mul.rn.bf16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
  return result;
}

INLINE unsigned fma_pairs(unsigned a, unsigned b, unsigned c) {
  unsigned result;
  if constexpr (IS_F16) asm volatile("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  else asm volatile("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  return result;
}

// (bits & mask) ^ flip. The compiler would make two instructions of it.
INLINE unsigned masked(unsigned bits, unsigned mask, unsigned flip) {
  unsigned result;
  asm("lop3.b32 %0, %1, %2, %3, 0x6a;" : "=r"(result) : "r"(bits), "r"(mask), "r"(flip));
  return result;
}

// Lanes that read the same bytes of rows 8 apart would conflict under TMA's swizzle. So where columns are the rows of
// a box, the upper half of a warp takes its two columns in the other order.
INLINE bool swaps_columns() { return !PREPACKED && B_ALONG_K && threadIdx.x % 32 >= 16; }

// The first of a thread's two columns, within a strip.
INLINE int column_in_strip() { return threadIdx.x % 128 / 4 * 2; }

// The parameters of a column and group, as a stage holds them: PARAMETERS arrays of BLOCK_N Operands. A scale of
// another type is the sum of two Operands, so that only its product with a weight is rounded.
constexpr bool SPLITS_SCALES = HAS_SCALES && !same_type<TypeScale, Operand>;
enum { SCALE, SCALE_REMAINDER, ZERO = HAS_SCALES + SPLITS_SCALES };
static_assert(PARAMETERS == ZERO + LOADS_ZEROS, "the solver must leave room for each parameter");

// The main loop is bound by the instructions that widen weights, so a code is not shifted or converted. It is masked
// where it lies, in the low byte of a 16-bit half, and the result is read as a float. Flipping the top bit of a signed
// code first adds SIGN to it.
//   f16   The mask also sets an exponent at which the code's last bit is worth 1. That adds 1024, or 64 to a high nibble.
//   bf16  A byte is a subnormal, or has the least exponent, so it is worth that many times 2^-133.
// One fma then takes that to (weight - zero point) * UNIT, exactly. With FUSES_SCALES, the same fma applies the scale:
// what it subtracts is then a power of two times the scale, which is exact too. The scale over 2^-133 would overflow,
// so those weights are left small. The epilogue divides by UNIT.
constexpr int SIGN = B_IS_SIGNED << (B_BITS - 1);
constexpr float UNIT = IS_F16 ? 1 : FUSES_SCALES ? 0x1p-37f : 0x1p-6f;
static_assert(!FUSES_SCALES || (!IS_F16 && HAS_SCALES && !SPLITS_SCALES && !LOADS_ZEROS && FOLDS_ZEROS), "its fma must round only once");

// How the code in one half of a register is widened. `row` is 0 or 1, as in the fragment.
struct Half {
  int shift;
  INLINE Half(int row, int half) : shift(4 * (PREPACKED ? row : TWO_TO_A_BYTE ? half : 0)) {}
  INLINE unsigned mask() const { return ((1 << B_BITS) - 1) << shift; }
  INLINE unsigned flip() const { return SIGN << shift | (!IS_F16 ? 0 : shift ? 0x5400 : 0x6400); }
  INLINE float factor() const { return IS_F16 ? 1 : UNIT * 0x1p127f / (1 << shift) * 64; }
  // With FOLDS_ZEROS, the zero point can join this sum without rounding it.
  INLINE float addend() const { return -UNIT * ((IS_F16 ? 1024 >> shift : 0) + SIGN + (FOLDS_ZEROS ? FIXED_ZERO : 0)); }
};

// Both halves of a constant that an Operand holds exactly. Unlike a conversion instruction, the compiler folds this.
INLINE unsigned constant_pair(float low, float high) {
  auto bits = [](float x) {
    const unsigned wide = bits_of(x);
    return !IS_F16 ? wide >> 16 : x == 0 ? 0 : (wide >> 16 & 0x8000) | ((wide & 0x7fffffff) - (112u << 23)) >> 13;
  };
  return bits(low) | bits(high) << 16;
}

// What a thread needs for one strip and group, for each of its two rows.
struct Dequantiser {
  unsigned factors[2], addends[2], parameters[PARAMETERS + 1][2];

  INLINE void load(unsigned strip_parameters) {
#pragma unroll
    for (int i = 0; i < PARAMETERS; i++) {
      const unsigned pair = in_shared<unsigned>(strip_parameters + 2 * (i * BLOCK_N + column_in_strip()));
#pragma unroll
      for (int row = 0; row < 2; row++) parameters[i][row] = __byte_perm(pair, 0, row != swaps_columns() ? 0x3232 : 0x1010);
    }
#pragma unroll
    for (int row = 0; row < 2; row++) {
      const Half low(row, 0), high(row, 1);
      factors[row] = constant_pair(low.factor(), high.factor()), addends[row] = constant_pair(low.addend(), high.addend());
      if constexpr (FUSES_SCALES) {
        factors[row] = multiply_pairs(factors[row], parameters[SCALE][row]);
        addends[row] = multiply_pairs(addends[row], parameters[SCALE][row]);
      } else if constexpr (LOADS_ZEROS && FOLDS_ZEROS) {
        addends[row] = less_zeros(addends[row], parameters[ZERO][row]);
      }
    }
  }

  static INLINE unsigned less_zeros(unsigned pair, unsigned zeros) { return fma_pairs(zeros, constant_pair(-UNIT, -UNIT), pair); }

  INLINE unsigned operator()(unsigned codes, int row) const {
    const Half low(row, 0), high(row, 1);
    unsigned pair = fma_pairs(masked(codes, low.mask() | high.mask() << 16, low.flip() | high.flip() << 16), factors[row], addends[row]);
    if constexpr (!FOLDS_ZEROS) pair = less_zeros(pair, LOADS_ZEROS ? parameters[ZERO][row] : narrow_pair<Operand>(FIXED_ZERO, FIXED_ZERO));
    if constexpr (SPLITS_SCALES) return fma_pairs(pair, parameters[SCALE][row], multiply_pairs(pair, parameters[SCALE_REMAINDER][row]));
    return HAS_SCALES && !FUSES_SCALES ? multiply_pairs(pair, parameters[SCALE][row]) : pair;
  }
};

INLINE void load_words(unsigned (&words)[4], unsigned address) {
  const uint4 loaded = in_shared<uint4>(address);
  words[0] = loaded.x, words[1] = loaded.y, words[2] = loaded.z, words[3] = loaded.w;
}

INLINE void ldmatrix_transposed(unsigned (&words)[4], unsigned address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "r"(address) : "memory");
}

// Reads the codes of a thread's registers from one strip of a stage, each into the low byte of its half. The slices
// must be read in order.
struct StripReader {
  unsigned words[2][4];

  INLINE void read(unsigned (&codes)[4], unsigned strip, int slice) {
    const unsigned lane = threadIdx.x % 32, warp = threadIdx.x / 32 % 4;
    // Where a box has a row for each column, this finds 16 bytes in one of the thread's two.
    auto in_column = [&](int row, unsigned chunk) {
      return strip + (swizzle<COLUMN_BYTES>((column_in_strip() + (row != swaps_columns())) * COLUMN_BYTES) ^ 16 * chunk);
    };
    if constexpr (PREPACKED) {
      // pack_fragments.cu has put a whole slice in each word.
#pragma unroll
      for (int half = 0; half < 2 * (slice == 0); half++) load_words(words[half], strip + 2048 * half + threadIdx.x % 128 * 16);
#pragma unroll
      for (int i = 0; i < 4; i++) codes[i] = words[slice / 4][slice % 4] >> 8 * (i / 2);
    } else if constexpr (B_ALONG_K && TWO_TO_A_BYTE) {
      // Four lanes load the same words, and each picks its own byte of them.
#pragma unroll
      for (int row = 0; row < 2 * (slice % 2 == 0); row++) load_words(words[row], in_column(row, slice / 2));
#pragma unroll
      for (int i = 0; i < 4; i++) codes[i] = __byte_perm(words[i % 2][slice % 2 * 2 + i / 2], 0, 0x1111 * (lane % 4));
    } else if constexpr (B_ALONG_K) {
#pragma unroll
      for (int i = 0; i < 4; i++)
        codes[i] = __byte_perm(in_shared<unsigned short>(in_column(i % 2, slice) + 8 * (i / 2) + 2 * (lane % 4)), 0, 0x1100);
    } else if constexpr (TWO_TO_A_BYTE) {
      // A box has a row for every two k. A thread needs rows lane % 4 and that plus 4, and ldmatrix gives it two
      // consecutive ones of the rows that it is shown.
      if (slice % 4 == 0) ldmatrix_transposed(words[0], strip + 512 * slice + swizzle<64>(64 * (lane / 8 * 8 + lane % 8 / 2 + lane % 2 * 4) + 16 * warp));
#pragma unroll
      for (int i = 0; i < 4; i++) codes[i] = __byte_perm(words[0][slice % 4], 0, 0x1111 * i);
    } else {
      // A box has a row for each k. ldmatrix takes two adjacent columns for one 16-bit element.
      if (slice % 2 == 0) ldmatrix_transposed(words[0], strip + 1024 * slice + swizzle<64>(64 * lane + 16 * warp));
#pragma unroll
      for (int i = 0; i < 4; i++) codes[i] = words[0][slice % 2 * 2 + i / 2] >> 8 * (i % 2);
    }
  }
};
