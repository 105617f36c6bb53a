// Axes are innermost first, and strides are in bytes, from the second axis on.
struct MapLayout {
  bool is_im2col;
  int dtype, rank;
  cuuint64_t sizes[5], strides[4];
  cuuint32_t box[5], steps[5];
  int lower[3], upper[3];
  int swizzle, promotion, fill;
  bool is_small;
};

// The runtime finds the driver's functions, so that a program need not link against the driver.
inline void* driver_function(const char* name) {
  void* function = nullptr;
#if CUDART_VERSION >= 12050
  cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault);
#else
  cudaGetDriverEntryPoint(name, &function, cudaEnableDefault);
#endif
  return function;
}

inline cudaError_t encode(Word* words, Word pointer, const MapLayout& m) {
  static const auto tiled = (decltype(&cuTensorMapEncodeTiled))driver_function("cuTensorMapEncodeTiled");
  static const auto im2col = (decltype(&cuTensorMapEncodeIm2col))driver_function("cuTensorMapEncodeIm2col");
  if (!tiled || !im2col) return cudaErrorInsufficientDriver;
  CUtensorMap map;
  const auto dtype = CUtensorMapDataType(m.dtype);
  const auto swizzle = CUtensorMapSwizzle(m.swizzle);
  const auto promotion = CUtensorMapL2promotion(m.promotion);
  const auto fill = CUtensorMapFloatOOBfill(m.fill);
  const CUresult result =
      m.is_im2col ? im2col(&map, dtype, m.rank, (void*)pointer, m.sizes, m.strides, m.lower, m.upper, m.box[0], m.box[1],
                           m.steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, promotion, fill)
                  : tiled(&map, dtype, m.rank, (void*)pointer, m.sizes, m.strides, m.box, m.steps,
                          CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, promotion, fill);
  if (result != CUDA_SUCCESS) return cudaErrorInvalidValue;
  memcpy(words, &map, sizeof map);
  int driver = 0;
  RETURN_IF_FAILED(cudaDriverGetVersion(&driver));
  // CUTLASS clears this bit for small tensors on drivers up to 13.1, and does not say why.
  if (m.is_small && driver <= 13010) words[1] &= ~(1ull << 21);
  return cudaSuccess;
}
