// The host's side of an exported plan. A kernel's arguments are passed as arrays of words.
typedef unsigned long long Word;

#define RETURN_IF_FAILED(call) \
  if (const cudaError_t status = (call)) return status

inline Word address(const void* pointer) { return reinterpret_cast<Word>(pointer); }

// Kernels load 16 bytes at a time.
inline bool is_usable(const void* pointer) { return pointer && address(pointer) % 16 == 0; }

// It also makes the device's context current in this thread, which encoding a tensor map needs.
inline cudaError_t allow_shared(const void* kernel, int bytes) {
  return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
}

// A dependent kernel may start before the previous one has ended, and waits for its results itself.
inline cudaError_t launch(const void* kernel, dim3 grid, dim3 block, int shared, bool is_dependent, void** arguments,
                          cudaStream_t stream) {
  cudaLaunchAttribute attribute = {};
  attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attribute.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config = {grid, block, size_t(shared), stream, &attribute, is_dependent ? 1u : 0u};
  return cudaLaunchKernelExC(&config, kernel, arguments);
}
