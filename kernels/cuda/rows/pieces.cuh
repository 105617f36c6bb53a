// The prologue and the epilogue of a piece, which is SIZE consecutive columns from (m, n). Loading a piece's inputs is
// separate from computing with them, so that a thread can have many pieces in flight, each still in its stored type.
//
// No load here is __ldg: under dependent launch, the compiler could move such a load above the wait for its data.
// Nor has one a cache hint: bypassing L1, or evicting first, is about 5% slower on an H200.
// The solver defines TypeKept, the narrowest type that holds the prologue's result exactly.
#pragma once
#include "epilogue.cuh"

template <class T, bool IS_PAIR> struct WordOf { typedef T Type; };
template <class T> struct WordOf<T, true> { typedef unsigned Type; };

// SIZE elements in their stored type. 16-bit elements share a register in pairs.
template <class T, int SIZE> struct alignas(smaller(sizeof(T) * SIZE, 16)) Packed {
  static constexpr bool HAS_PAIRS = sizeof(T) == 2 && SIZE > 1;
  typename WordOf<T, HAS_PAIRS>::Type words[HAS_PAIRS ? SIZE / 2 : SIZE];

  // A row is widened again in each pass over it. The compiler would rather widen it once and keep that, in twice the
  // registers, so each pass mixes in a zero of its own, which the compiler cannot know to be zero.
  INLINE float widened(int i, int pass = 0) const {
    [[maybe_unused]] const unsigned zero = pass * blockIdx.y;
    if constexpr (!HAS_PAIRS) return widen(words[i]);
    else if constexpr (same_type<T, bf16>) return float_of(i % 2 ? words[i / 2] & (0xffff0000 + zero) : words[i / 2] * (0x10000 + zero));
    else return widen(T{(unsigned short)((words[i / 2] + zero) >> i % 2 * 16)});
  }

  INLINE void pack(const float (&values)[SIZE]) {
#pragma unroll
    for (int i = 0; i < SIZE; i += 1 + HAS_PAIRS) {
      if constexpr (HAS_PAIRS) words[i / 2] = narrow_pair<T>(values[i], values[i + 1]);
      else words[i] = narrow<T>(values[i]);
    }
  }

  // `locate(i)` is the offset of element i. vectors.cuh explains STRIDE, ALIGN and VECTOR_WIDTH.
  template <long long STRIDE, int ALIGN, int VECTOR_WIDTH, class Locator> INLINE void load(const T* tensor, Locator locate) {
    constexpr int RUN = smaller(SIZE, VECTOR_WIDTH), WIDTH = access_width<T, RUN, STRIDE, ALIGN>;
#pragma unroll
    for (int i = 0; i < SIZE; i += WIDTH) {
      const T* address = tensor + locate(i - i % RUN) + i % RUN * STRIDE;
      const auto bits = *(const Bits<T[WIDTH]>*)address;
      memcpy((char*)words + i * sizeof(T), &bits, sizeof(bits));
    }
  }
};

#define DECLARE(name, type, ...) Packed<type, SIZE> name;
#define LOAD(name, type, offset, inside, ...)                \
  name.template load<__VA_ARGS__>(tensors.name, [&](int i) { \
    [[maybe_unused]] const Index n = first + i;              \
    return offset;                                           \
  });
#define PICK(name, ...) const float name = this->name.widened(i);
#define STEP(name, op, ...) const float name = op_##op(__VA_ARGS__);

template <int SIZE> struct Prologue {
  FOR_EACH_PROLOGUE_INPUT(DECLARE)

  INLINE void load(const Tensors& tensors, Index m, Index first) { FOR_EACH_PROLOGUE_INPUT(LOAD) }

  // Returns the anchor's operand. If `saves`, it also stores the values that are further outputs.
  INLINE Packed<TypeKept, SIZE> run(const Tensors& tensors, Index m, Index first, bool saves) const {
#if HAS_PROLOGUE_STEPS
    float results[SIZE];
#define DECLARE_SAVED(name, ...) float name##_values[SIZE];
    FOR_EACH_SAVED(DECLARE_SAVED)
#pragma unroll
    for (int i = 0; i < SIZE; i++) {
      FOR_EACH_PROLOGUE_INPUT(PICK)
      FOR_EACH_PROLOGUE_STEP(STEP)
#define KEEP_SAVED(name, value, ...) name##_values[i] = value;
      FOR_EACH_SAVED(KEEP_SAVED)
      results[i] = PROLOGUE_RESULT;
    }
#define STORE_SAVED(name, value, type, offset, inside, ...)      \
  scatter<__VA_ARGS__>(tensors.name, name##_values, [&](int i) { \
    [[maybe_unused]] const Index n = first + i;                  \
    return Place(offset, saves);                                 \
  });
    FOR_EACH_SAVED(STORE_SAVED)
    Packed<TypeKept, SIZE> kept;
    kept.pack(results);
    return kept;
#else
    return PROLOGUE_RESULT;
#endif
  }
};

template <int SIZE> struct Epilogue {
  FOR_EACH_INPUT(DECLARE)

  INLINE void load(const Tensors& tensors, Index m, Index first) { FOR_EACH_INPUT(LOAD) }

  // `anchor(i)` is the anchor's result for column i of the piece.
  template <class Anchor> INLINE void store(const Tensors& tensors, Index m, Index first, Anchor anchor) const {
    float results[SIZE];
#pragma unroll
    for (int i = 0; i < SIZE; i++) {
      const float t0 = anchor(i);
      FOR_EACH_INPUT(PICK)
      FOR_EACH_STEP(STEP)
      results[i] = RESULT;
    }
    store_outputs(results, tensors, 0, m, first);
  }
};

#undef DECLARE
#undef LOAD
#undef PICK
#undef STEP
