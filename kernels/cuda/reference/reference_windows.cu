// Computes a convolution or a pool in f64, from its definition. It shares none of the solvers' index arithmetic, so it
// cannot share their mistakes.
//
// Every image has three spatial axes here. X_, W_ and Y_ describe the image, the filter and the result, as the forward
// direction names them. `anchors` must start as zeros, and has the layout of the problem's output, without gaps.
#include "numbers.cuh"

enum { CONV, CONV_DGRAD, CONV_WGRAD, MAX_POOL, AVG_POOL };
constexpr bool IS_POOL = OPERATION == MAX_POOL || OPERATION == AVG_POOL;

struct Shape {
  long long sizes[5], strides[5];
  INLINE long long count() const { return sizes[0] * sizes[1] * sizes[2] * sizes[3] * sizes[4]; }
  INLINE long long index(long long offset, int axis) const { return offset / strides[axis] % sizes[axis]; }
  INLINE long long at(long long a, long long b, long long d, long long h, long long w) const {
    return a * strides[0] + b * strides[1] + d * strides[2] + h * strides[3] + w * strides[4];
  }
};

struct Axis {
  long long stride, dilation, before;
  INLINE long long position(long long output, long long tap) const { return output * stride + tap * dilation - before; }
  // The output that reads `position` through `tap`, or -1.
  INLINE long long output(long long position, long long tap) const {
    const long long reach = position + before - tap * dilation;
    return reach >= 0 && reach % stride == 0 ? reach / stride : -1;
  }
};

#define EACH(index, shape, axis) _Pragma("unroll 1") for (long long index = 0; index < shape.sizes[axis]; index++)

INLINE bool has(const Shape& shape, long long d, long long h, long long w) {
  return d >= 0 && d < shape.sizes[2] && h >= 0 && h < shape.sizes[3] && w >= 0 && w < shape.sizes[4];
}

// The grid may have any size. For a weight gradient, its y axis divides the images among the blocks.
extern "C" __global__ void reference_windows(const TypeFirst* first, const TypeSecond* second, double* anchors) {
  constexpr Shape x{X_SHAPE}, w{W_SHAPE}, y{Y_SHAPE}, out = OPERATION == CONV_DGRAD ? x : OPERATION == CONV_WGRAD ? w : y;
  constexpr Axis depth{DEPTH}, height{HEIGHT}, width{WIDTH};
  constexpr long long channels = w.sizes[1], filters = w.sizes[0] / GROUPS;
  for (long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x; i < out.count(); i += (long long)gridDim.x * blockDim.x) {
    const long long a = out.index(i, 0), b = out.index(i, 1), d = out.index(i, 2), h = out.index(i, 3), v = out.index(i, 4);
    double total = OPERATION == MAX_POOL ? -INFINITY : 0, terms = 0;
    if constexpr (OPERATION == CONV_WGRAD) {
      for (long long image = blockIdx.y; image < x.sizes[0]; image += gridDim.y)
        EACH(o, y, 2) EACH(p, y, 3) EACH(q, y, 4) {
          const long long xd = depth.position(o, d), xh = height.position(p, h), xw = width.position(q, v);
          if (has(x, xd, xh, xw))
            total += (double)widen(first[x.at(image, a / filters * channels + b, xd, xh, xw)]) * widen(second[y.at(image, a, o, p, q)]);
        }
    } else if constexpr (OPERATION == CONV_DGRAD) {
      EACH(t, w, 2) EACH(r, w, 3) EACH(s, w, 4) {
        const long long o = depth.output(d, t), p = height.output(h, r), q = width.output(v, s);
        if (has(y, o, p, q))
          for (long long k = b / channels * filters, end = k + filters; k < end; k++)
            total += (double)widen(first[y.at(a, k, o, p, q)]) * widen(second[w.at(k, b % channels, t, r, s)]);
      }
    } else {
      EACH(t, w, 2) EACH(r, w, 3) EACH(s, w, 4) {
        const long long xd = depth.position(d, t), xh = height.position(h, r), xw = width.position(v, s);
        terms += has(x, xd, xh, xw) || !SKIPS_PADDING;
        if (!has(x, xd, xh, xw)) continue;
        if constexpr (IS_POOL) {
          const double value = widen(first[x.at(a, b, xd, xh, xw)]);
          total = OPERATION == MAX_POOL ? fmax(total, value) : total + value;
        } else {
          for (long long c = 0; c < channels; c++)
            total += (double)widen(first[x.at(a, b / filters * channels + c, xd, xh, xw)]) * widen(second[w.at(b, c, t, r, s)]);
        }
      }
    }
    atomicAdd(anchors + i, OPERATION == AVG_POOL ? total / terms : total);
  }
}
