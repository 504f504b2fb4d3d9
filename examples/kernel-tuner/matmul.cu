// C = A B for square matrices, through tiles in shared memory.
// Knobs: block_size_x, block_size_y, tile_size_x, tile_size_y.
// It is right only where block_size_x == block_size_y * tile_size_y, and the tiles divide WIDTH.
#define WIDTH 128

__global__ void matmul_kernel(float *C, float *A, float *B) {
    __shared__ float of_a[block_size_y * tile_size_y][block_size_x];
    __shared__ float of_b[block_size_y * tile_size_y][block_size_x * tile_size_x];
    const int tx = threadIdx.x, ty = threadIdx.y;
    const int column = blockIdx.x * block_size_x * tile_size_x + tx;
    const int row = blockIdx.y * block_size_y * tile_size_y + ty;
    float sums[tile_size_y][tile_size_x] = {};

    for (int start = 0; start < WIDTH; start += block_size_x) {
        __syncthreads();
        #pragma unroll
        for (int i = 0; i < tile_size_y; i++) {
            const int r = ty + i * block_size_y;
            of_a[r][tx] = A[(row + i * block_size_y) * WIDTH + start + tx];
            #pragma unroll
            for (int j = 0; j < tile_size_x; j++)
                of_b[r][tx + j * block_size_x] = B[(start + r) * WIDTH + column + j * block_size_x];
        }
        __syncthreads();

        for (int k = 0; k < block_size_x; k++)
            #pragma unroll
            for (int i = 0; i < tile_size_y; i++)
                #pragma unroll
                for (int j = 0; j < tile_size_x; j++)
                    sums[i][j] += of_a[ty + i * block_size_y][k] * of_b[k][tx + j * block_size_x];
    }

    for (int i = 0; i < tile_size_y; i++)
        for (int j = 0; j < tile_size_x; j++)
            C[(row + i * block_size_y) * WIDTH + column + j * block_size_x] = sums[i][j];
}
