// Vectorised loads and stores of COUNT elements, which use the widest instructions that the addresses allow.
//
// STRIDE is the distance between the elements. ALIGN is a power of two that divides the offset of their row, and the
// first element is at a multiple of COUNT within that row. Every buffer is aligned to 16 bytes. In a tensor whose rows
// have gaps, such as a padded image, this holds only for each piece of VECTOR_WIDTH elements.
#pragma once
#include "numbers.cuh"

template <int BYTES> struct BitsOf;
template <> struct BitsOf<1> { typedef unsigned char Type; };
template <> struct BitsOf<2> { typedef unsigned short Type; };
template <> struct BitsOf<4> { typedef unsigned Type; };
template <> struct BitsOf<8> { typedef uint2 Type; };
template <> struct BitsOf<16> { typedef uint4 Type; };
template <class T> using Bits = typename BitsOf<sizeof(T)>::Type;

// Loads `target` with one instruction, or zeroes it if not `inside`. Only the load is conditional, so it compiles to a
// predicated instruction and no branch has to wait for memory.
template <class T> INLINE void load_bits(T& target, const void* address, bool inside = true) {
  Bits<T> bits = {};
#if COHERENT_LOADS
  if (inside) bits = *(const Bits<T>*)address;  // ptxas is free to move a __ldg above pdl_wait
#else
  if (inside) bits = __ldg((const Bits<T>*)address);
#endif
  memcpy(&target, &bits, sizeof(T));
}

template <class T> INLINE void store_bits(void* address, const T& value) {
  Bits<T> bits;
  memcpy(&bits, &value, sizeof(T));
  *(Bits<T>*)address = bits;
}

template <class T> INLINE auto load_one(const T* address, bool inside = true) {
  T value;
  load_bits(value, address, inside);
  return widen(value);
}

INLINE void prefetch_to_l2(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// The number of elements that one memory instruction moves.
template <class T, int COUNT, long long STRIDE, int ALIGN>
constexpr int access_width = STRIDE == 1 ? smaller(smaller(COUNT, ALIGN), 16 / sizeof(T)) : 1;

template <long long STRIDE, int ALIGN, int COUNT, class Value, class T>
INLINE void load_vector(Value* values, const T* first, bool inside) {
  constexpr int WIDTH = access_width<T, COUNT, STRIDE, ALIGN>;
  static_assert(COUNT % WIDTH == 0, "the elements must fill whole memory instructions");
#pragma unroll
  for (int i = 0; i < COUNT; i += WIDTH) {
    if constexpr (WIDTH == 1) {
      values[i] = STRIDE == 0 && i > 0 ? values[0] : (Value)load_one(first + i * STRIDE, inside);
    } else if constexpr (sizeof(T) == 2) {
      unsigned words[WIDTH / 2];
      load_bits(words, first + i, inside);
#pragma unroll
      for (int w = 0; w < WIDTH / 2; w++) {
        float low, high;
        widen_pair<T>(words[w], low, high);
        values[i + 2 * w] = low, values[i + 2 * w + 1] = high;
      }
    } else {
      T items[WIDTH];
      load_bits(items, first + i, inside);
#pragma unroll
      for (int j = 0; j < WIDTH; j++) values[i + j] = widen(items[j]);
    }
  }
}

template <long long STRIDE, int ALIGN, int COUNT, class T, class Value> INLINE void store_vector(T* first, const Value* values) {
  constexpr int WIDTH = access_width<T, COUNT, STRIDE, ALIGN>;
  static_assert(COUNT % WIDTH == 0, "the elements must fill whole memory instructions");
#pragma unroll
  for (int i = 0; i < COUNT; i += WIDTH) {
    if constexpr (WIDTH == 1) {
      first[i * STRIDE] = narrow<T>(values[i]);
    } else if constexpr (sizeof(T) == 2) {
      unsigned words[WIDTH / 2];
#pragma unroll
      for (int w = 0; w < WIDTH / 2; w++) words[w] = narrow_pair<T>(values[i + 2 * w], values[i + 2 * w + 1]);
      store_bits(first + i, words);
    } else {
      T items[WIDTH];
#pragma unroll
      for (int j = 0; j < WIDTH; j++) items[j] = narrow<T>(values[i + j]);
      store_bits(first + i, items);
    }
  }
}

// `locate(i)` returns the offset of element i, and whether that element is inside the tensor.
template <long long STRIDE, int ALIGN, int VECTOR_WIDTH, int COUNT, class Value, class T, class Locator>
INLINE void gather(Value (&values)[COUNT], const T* tensor, Locator locate) {
  constexpr int PIECE = smaller(COUNT, VECTOR_WIDTH);
#pragma unroll
  for (int i = 0; i < COUNT; i += PIECE) {
    const auto place = locate(i);
    load_vector<STRIDE, ALIGN, PIECE>(values + i, tensor + place.offset, place.inside);
  }
}

template <long long STRIDE, int ALIGN, int VECTOR_WIDTH, int COUNT, class T, class Value, class Locator>
INLINE void scatter(T* tensor, const Value (&values)[COUNT], Locator locate) {
  constexpr int PIECE = smaller(COUNT, VECTOR_WIDTH);
#pragma unroll
  for (int i = 0; i < COUNT; i += PIECE)
    if (const auto place = locate(i); place.inside) store_vector<STRIDE, ALIGN, PIECE>(tensor + place.offset, values + i);
}
