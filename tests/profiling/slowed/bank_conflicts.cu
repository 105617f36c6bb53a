// With SLOW, the lanes of a warp meet in one bank of shared memory.

__global__ void transpose(float *y, const float *x, int side) {
    __shared__ float tile[32][33 - SLOW];
    int left = blockIdx.x * 32, top = blockIdx.y * 32;
    for (int r = 0; r < 32; r += 8)
        tile[threadIdx.y + r][threadIdx.x] = x[(top + threadIdx.y + r) * side + left + threadIdx.x];
    __syncthreads();
    for (int r = 0; r < 32; r += 8)
        y[(left + threadIdx.y + r) * side + top + threadIdx.x] = tile[threadIdx.x][threadIdx.y + r];
}

// Each thread keeps eight running values in shared memory, side by side or a block apart.
__global__ void running_values(float *y, const float *x, int turns) {
    __shared__ float kept[8 * 256];
    int i = blockIdx.x * 256 + threadIdx.x;
    volatile float *mine = kept + (SLOW ? 8 * threadIdx.x : threadIdx.x);
    const int step = SLOW ? 1 : 256;
    float value = x[i];
    for (int j = 0; j < 8; j++) mine[j * step] = value + j;
    for (int turn = 0; turn < turns; turn++) mine[turn % 8 * step] += value;
    y[i] = mine[0] + mine[7 * step];
}

// B is stored with K contiguous, so its tile is read down a column.
__global__ void tiled_matmul(float *c, const float *a, const float *b, int side) {
    __shared__ float left[32][32], right[32][33 - SLOW];
    int tx = threadIdx.x, ty = threadIdx.y;
    float sum = 0;
    for (int start = 0; start < side; start += 32) {
        left[ty][tx] = a[(blockIdx.y * 32 + ty) * side + start + tx];
        right[ty][tx] = b[(blockIdx.x * 32 + ty) * side + start + tx];
        __syncthreads();
        for (int k = 0; k < 32; k++) sum += left[ty][k] * right[tx][k];
        __syncthreads();
    }
    c[(blockIdx.y * 32 + ty) * side + blockIdx.x * 32 + tx] = sum;
}

// Only the stores conflict, and each moves a double.
__global__ void scattered_stores(float *y, const float *x, int turns) {
    __shared__ volatile double slots[256 * 17];
    int i = blockIdx.x * 256 + threadIdx.x, mine = threadIdx.x * (17 - SLOW);
    double value = x[i];
    for (int turn = 0; turn < turns; turn++) slots[mine + turn % 16] = value;
    y[i] = slots[mine];
}

// Each thread sums a row of a tile that the block has loaded from memory.
__global__ void tile_row_sums(float *y, const float *x) {
    __shared__ float tile[128][33 - SLOW];
    for (int j = 0; j < 32; j++) {
        int at = j * 128 + threadIdx.x;
        tile[at / 32][at % 32] = x[blockIdx.x * 4096 + at];
    }
    __syncthreads();
    float sum = 0;
    for (int c = 0; c < 32; c++) sum += static_cast<volatile float *>(tile[threadIdx.x])[c];
    y[blockIdx.x * 128 + threadIdx.x] = sum;
}
