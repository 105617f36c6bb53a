// Loads and stores of a run of COUNT elements, as wide as the addresses allow.
//
// STRIDE is the distance between the run's elements. ALIGN is a power of two that divides the offset
// of the run's row, and the run starts at a multiple of COUNT within that row. Buffers start on 16 bytes.
// Where rows are not straight, as in an image with padding, all of that holds only for pieces of RUN elements.
#pragma once
#include "numbers.cuh"

template <int WORDS> INLINE void load_words(unsigned (&words)[WORDS], const void* address) {
  if constexpr (WORDS == 4) {
    const uint4 loaded = __ldg((const uint4*)address);
    words[0] = loaded.x, words[1] = loaded.y, words[2] = loaded.z, words[3] = loaded.w;
  } else if constexpr (WORDS == 2) {
    const uint2 loaded = __ldg((const uint2*)address);
    words[0] = loaded.x, words[1] = loaded.y;
  } else {
    words[0] = __ldg((const unsigned*)address);
  }
}

template <int WORDS> INLINE void store_words(void* address, const unsigned (&words)[WORDS]) {
  if constexpr (WORDS == 4) *(uint4*)address = make_uint4(words[0], words[1], words[2], words[3]);
  else if constexpr (WORDS == 2) *(uint2*)address = make_uint2(words[0], words[1]);
  else *(unsigned*)address = words[0];
}

template <class T> INLINE float load_one(const T* address, bool inside = true) {
  if constexpr (sizeof(T) == 4) return inside ? __ldg(address) : 0.0f;
  else return widen(T{inside ? __ldg(&address->bits) : (unsigned short)0});
}

// Elements per memory instruction.
template <class T, int COUNT, long long STRIDE, int ALIGN>
constexpr int access_width = STRIDE == 1 ? smaller(smaller(COUNT, ALIGN), 16 / sizeof(T)) : 1;

// Zeros if not `inside`. Only the load itself is conditional, so that no branch waits for it.
template <long long STRIDE, int ALIGN, int COUNT, class T> INLINE void load_run(float* run, const T* first, bool inside) {
  constexpr int WIDTH = access_width<T, COUNT, STRIDE, ALIGN>;
#pragma unroll
  for (int i = 0; i < COUNT; i += WIDTH) {
    if constexpr (WIDTH == 1) {
      run[i] = STRIDE == 0 && i > 0 ? run[0] : load_one(first + i * STRIDE, inside);
    } else {
      unsigned words[WIDTH * sizeof(T) / 4] = {};
      if (inside) load_words(words, first + i);
#pragma unroll
      for (int w = 0; w < WIDTH * sizeof(T) / 4; w++) {
        if constexpr (sizeof(T) == 4) run[i + w] = __uint_as_float(words[w]);
        else widen_pair<T>(words[w], run[i + 2 * w], run[i + 2 * w + 1]);
      }
    }
  }
}

template <long long STRIDE, int ALIGN, int COUNT, class T> INLINE void store_run(T* first, const float* run) {
  constexpr int WIDTH = access_width<T, COUNT, STRIDE, ALIGN>;
#pragma unroll
  for (int i = 0; i < COUNT; i += WIDTH) {
    if constexpr (WIDTH == 1) {
      first[i * STRIDE] = narrow<T>(run[i]);
    } else {
      unsigned words[WIDTH * sizeof(T) / 4];
#pragma unroll
      for (int w = 0; w < WIDTH * sizeof(T) / 4; w++) {
        if constexpr (sizeof(T) == 4) words[w] = __float_as_uint(run[i + w]);
        else words[w] = narrow_pair<T>(run[i + 2 * w], run[i + 2 * w + 1]);
      }
      store_words(first + i, words);
    }
  }
}

// `place_of(i)` gives the offset of the run's element i, and whether that is inside the tensor.
template <long long STRIDE, int ALIGN, int RUN, int COUNT, class T, class Locator>
INLINE void gather(float (&run)[COUNT], const T* tensor, Locator place_of) {
  constexpr int PIECE = smaller(COUNT, RUN);
#pragma unroll
  for (int i = 0; i < COUNT; i += PIECE) {
    const auto place = place_of(i);
    load_run<STRIDE, ALIGN, PIECE>(run + i, tensor + place.offset, place.inside);
  }
}

template <long long STRIDE, int ALIGN, int RUN, int COUNT, class T, class Locator>
INLINE void scatter(T* tensor, const float (&run)[COUNT], Locator place_of) {
  constexpr int PIECE = smaller(COUNT, RUN);
#pragma unroll
  for (int i = 0; i < COUNT; i += PIECE)
    if (const auto place = place_of(i); place.inside) store_run<STRIDE, ALIGN, PIECE>(tensor + place.offset, run + i);
}
