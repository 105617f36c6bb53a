// Loads and stores of a run of COUNT elements, as wide as the addresses allow.
//
// STRIDE is the distance between the run's elements. ALIGN is a power of two that divides the offset
// of the run's row, and the run starts at a multiple of COUNT within that row. Buffers start on 16 bytes.
// Where rows are not straight, as in an image with padding, all of that holds only for pieces of RUN elements.
#pragma once
#include "numbers.cuh"

template <int BYTES> struct BitsOf;
template <> struct BitsOf<1> { typedef unsigned char Type; };
template <> struct BitsOf<2> { typedef unsigned short Type; };
template <> struct BitsOf<4> { typedef unsigned Type; };
template <> struct BitsOf<8> { typedef uint2 Type; };
template <> struct BitsOf<16> { typedef uint4 Type; };
template <class T> using Bits = typename BitsOf<sizeof(T)>::Type;

// One instruction. Zeros if not `inside`: only the load itself is conditional, so that no branch waits for it.
template <class T> INLINE void load_whole(T& target, const void* address, bool inside = true) {
  Bits<T> bits = {};
  if (inside) bits = __ldg((const Bits<T>*)address);
  memcpy(&target, &bits, sizeof(T));
}

template <class T> INLINE void store_whole(void* address, const T& value) {
  Bits<T> bits;
  memcpy(&bits, &value, sizeof(T));
  *(Bits<T>*)address = bits;
}

template <class T> INLINE auto load_one(const T* address, bool inside = true) {
  T value;
  load_whole(value, address, inside);
  return widen(value);
}

INLINE void prefetch_to_l2(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// Elements per memory instruction.
template <class T, int COUNT, long long STRIDE, int ALIGN>
constexpr int access_width = STRIDE == 1 ? smaller(smaller(COUNT, ALIGN), 16 / sizeof(T)) : 1;

template <long long STRIDE, int ALIGN, int COUNT, class Value, class T> INLINE void load_run(Value* run, const T* first, bool inside) {
  constexpr int WIDTH = access_width<T, COUNT, STRIDE, ALIGN>;
#pragma unroll
  for (int i = 0; i < COUNT; i += WIDTH) {
    if constexpr (WIDTH == 1) {
      run[i] = STRIDE == 0 && i > 0 ? run[0] : (Value)load_one(first + i * STRIDE, inside);
    } else if constexpr (sizeof(T) == 2) {
      unsigned words[WIDTH / 2];
      load_whole(words, first + i, inside);
#pragma unroll
      for (int w = 0; w < WIDTH / 2; w++) {
        float low, high;
        widen_pair<T>(words[w], low, high);
        run[i + 2 * w] = low, run[i + 2 * w + 1] = high;
      }
    } else {
      T items[WIDTH];
      load_whole(items, first + i, inside);
#pragma unroll
      for (int j = 0; j < WIDTH; j++) run[i + j] = widen(items[j]);
    }
  }
}

template <long long STRIDE, int ALIGN, int COUNT, class T, class Value> INLINE void store_run(T* first, const Value* run) {
  constexpr int WIDTH = access_width<T, COUNT, STRIDE, ALIGN>;
#pragma unroll
  for (int i = 0; i < COUNT; i += WIDTH) {
    if constexpr (WIDTH == 1) {
      first[i * STRIDE] = narrow<T>(run[i]);
    } else if constexpr (sizeof(T) == 2) {
      unsigned words[WIDTH / 2];
#pragma unroll
      for (int w = 0; w < WIDTH / 2; w++) words[w] = narrow_pair<T>(run[i + 2 * w], run[i + 2 * w + 1]);
      store_whole(first + i, words);
    } else {
      T items[WIDTH];
#pragma unroll
      for (int j = 0; j < WIDTH; j++) items[j] = narrow<T>(run[i + j]);
      store_whole(first + i, items);
    }
  }
}

// `place_of(i)` gives the offset of the run's element i, and whether that is inside the tensor.
template <long long STRIDE, int ALIGN, int RUN, int COUNT, class Value, class T, class Locator>
INLINE void gather(Value (&run)[COUNT], const T* tensor, Locator place_of) {
  constexpr int PIECE = smaller(COUNT, RUN);
#pragma unroll
  for (int i = 0; i < COUNT; i += PIECE) {
    const auto place = place_of(i);
    load_run<STRIDE, ALIGN, PIECE>(run + i, tensor + place.offset, place.inside);
  }
}

template <long long STRIDE, int ALIGN, int RUN, int COUNT, class T, class Value, class Locator>
INLINE void scatter(T* tensor, const Value (&run)[COUNT], Locator place_of) {
  constexpr int PIECE = smaller(COUNT, RUN);
#pragma unroll
  for (int i = 0; i < COUNT; i += PIECE)
    if (const auto place = place_of(i); place.inside) store_run<STRIDE, ALIGN, PIECE>(tensor + place.offset, run + i);
}
