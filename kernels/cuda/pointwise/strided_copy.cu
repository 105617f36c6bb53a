// Moves a call's tensors to and from the padded ones of a plan whose sizes vary. A thread moves one word.
#include "strided_copy.h"

template <class Word> __device__ void move(char* target, const void* source) { *(Word*)target = *(const Word*)source; }

template <class Count> __device__ void copy_word(const StridedCopy& copy, Count index) {
  long long to = 0, from = 0;
  for (int i = 0; i < copy.rank; i++) {
    const Count size = copy.axes[i].size, position = index % size;
    to += position * copy.axes[i].target_stride, from += position * copy.axes[i].source_stride;
    index /= size;
  }
  char* const target = copy.target + to;
  const void* const source = copy.source ? (const void*)(copy.source + from) : &copy.fill;
  if (copy.word == 16) move<uint4>(target, source);
  else if (copy.word == 8) move<uint2>(target, source);
  else if (copy.word == 4) move<unsigned>(target, source);
  else if (copy.word == 2) move<unsigned short>(target, source);
  else move<char>(target, source);
}

extern "C" __global__ void __launch_bounds__(THREADS) strided_copy(const __grid_constant__ StridedCopy copy) {
  const unsigned long long index = (unsigned long long)blockIdx.x * THREADS + threadIdx.x;
  if (index >= copy.count) return;
  if (copy.count >> 32) copy_word(copy, index);
  else copy_word(copy, (unsigned)index);  // 32-bit division takes a fifth of the instructions
}
