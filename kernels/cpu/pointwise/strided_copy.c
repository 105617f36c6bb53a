// Moves a call's tensors to and from the padded ones of a plan whose sizes vary, a line at a time.
#include <string.h>
#include "strided_copy.h"

void strided_copy(const StridedCopy* copy) {
  const Axis line = copy->axes[0];
  const int is_contiguous = copy->source && line.source_stride == copy->word && line.target_stride == copy->word;
  for (long long each = 0; each < copy->count / line.size; each++) {
    long long to = 0, from = 0, index = each;
    for (int i = 1; i < copy->rank; index /= copy->axes[i++].size) {
      to += index % copy->axes[i].size * copy->axes[i].target_stride;
      from += index % copy->axes[i].size * copy->axes[i].source_stride;
    }
    if (is_contiguous) memcpy(copy->target + to, copy->source + from, line.size * copy->word);
    for (long long i = 0; i < line.size * !is_contiguous; i++, to += line.target_stride, from += line.source_stride)
      memcpy(copy->target + to, copy->source ? (const void*)(copy->source + from) : &copy->fill, copy->word);
  }
}
