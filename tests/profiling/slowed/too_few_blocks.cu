// These loop over their work, so any grid gives the same result. SLOW only shrinks the launch.

__global__ void add_one(float *y, const float *x, int n) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) y[i] = x[i] + 1;
}

__global__ void hash_chain(unsigned *y, const unsigned *x, int n, int turns) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
        unsigned value = x[i];
        for (int turn = 0; turn < turns; turn++) value = (value ^ value >> 7) * 0x9E3779B1u;
        y[i] = value;
    }
}

// A block takes whole rows of 1,024 values.
__global__ void row_maxima(float *y, const float *x, int rows) {
    __shared__ float of_warp[8];
    for (int row = blockIdx.x; row < rows; row += gridDim.x) {
        float4 four = reinterpret_cast<const float4 *>(x)[row * 256 + threadIdx.x];
        float most = fmaxf(fmaxf(four.x, four.y), fmaxf(four.z, four.w));
        for (int step = 16; step; step /= 2) most = fmaxf(most, __shfl_xor_sync(~0u, most, step));
        if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = most;
        __syncthreads();
        if (threadIdx.x == 0) {
            for (int warp = 1; warp < 8; warp++) most = fmaxf(most, of_warp[warp]);
            y[row] = most;
        }
        __syncthreads();
    }
}

// The usual tree in shared memory, whose last steps leave most lanes idle.
__global__ void tree_sum(float *y, const float *x, int n) {
    __shared__ float sums[1024];
    float sum = 0;
    for (int i = blockIdx.x * 1024 + threadIdx.x; i < n; i += gridDim.x * 1024) sum += x[i];
    sums[threadIdx.x] = sum;
    for (int half = 512; half; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
    }
    if (threadIdx.x == 0) atomicAdd(y, sums[0]);
}
