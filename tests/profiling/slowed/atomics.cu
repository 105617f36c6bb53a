// With SLOW, many threads update the same few addresses.

__global__ void total(float *y, const float *x, int n) {
    __shared__ float of_warp[8];
    float sum = 0;
    for (int i = blockIdx.x * 256 + threadIdx.x; i < n; i += gridDim.x * 256) {
        if (SLOW) atomicAdd(y, x[i]);
        else sum += x[i];
    }
    if (SLOW) return;
    for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = sum;
    __syncthreads();
    if (threadIdx.x == 0) {
        for (int warp = 1; warp < 8; warp++) sum += of_warp[warp];
        atomicAdd(y, sum);
    }
}

// A float atomic in shared memory is a compare-and-swap loop, which repeats for each thread that loses.
__global__ void block_totals(float *y, const float *x, int n) {
    __shared__ float shared_sum;
    if (threadIdx.x == 0) shared_sum = 0;
    __syncthreads();
    float sum = 0;
    for (int i = blockIdx.x * 256 + threadIdx.x; i < n; i += gridDim.x * 256) {
        if (SLOW) atomicAdd(&shared_sum, x[i]);
        else sum += x[i];
    }
    if (!SLOW) {
        for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
        if (threadIdx.x % 32 == 0) atomicAdd(&shared_sum, sum);
    }
    __syncthreads();
    if (threadIdx.x == 0) y[blockIdx.x] = shared_sum;
}

__global__ void histogram(unsigned *y, const unsigned *x, int n) {
    __shared__ unsigned counts[256];
    counts[threadIdx.x] = 0;
    __syncthreads();
    for (int i = blockIdx.x * 256 + threadIdx.x; i < n; i += gridDim.x * 256)
        atomicAdd((SLOW ? y : counts) + x[i] % 256, 1);
    __syncthreads();
    if (!SLOW) atomicAdd(y + threadIdx.x, counts[threadIdx.x]);
}

// The compiler joins a warp's increments into one. The twin has as many atomics, each to its own address.
__global__ void tickets(unsigned *y, unsigned *x) {
    int i = blockIdx.x * 256 + threadIdx.x;
    y[i] = atomicAdd(SLOW ? x : x + i, 1) == 1u << 31;
}

// Integer atomics in shared memory are native, and take a pass for each lane that shares an address.
__global__ void shared_maximum(unsigned *y, const unsigned *x, int turns) {
    __shared__ unsigned most[256];
    most[threadIdx.x] = 0;
    __syncthreads();
    unsigned value = x[blockIdx.x * 256 + threadIdx.x];
    for (int t = 0; t < turns; t++) atomicMax(most + (SLOW ? threadIdx.x % 2 : threadIdx.x), value = value * 5 + 1);
    __syncthreads();
    y[blockIdx.x * 256 + threadIdx.x] = most[threadIdx.x];
}

// The twin adds up a block's values in a tree, and has one atomic for each of its many blocks.
__global__ void integer_total(unsigned *y, const unsigned *x) {
    __shared__ unsigned sums[256];
    unsigned value = x[blockIdx.x * 256 + threadIdx.x];
    if (SLOW) {
        atomicAdd(y + value % 4, value);
        return;
    }
    sums[threadIdx.x] = value;
    for (int half = 128; half; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
    }
    if (threadIdx.x == 0) atomicAdd(y, sums[0]);
}
