// A 2D convolution whose filter is in constant memory. The input has a border, so it is larger
// than the output by the filter's size less one.
// Knobs: block_size_x, block_size_y, tile_size_x, tile_size_y, read_only, use_padding.
#define image_width 256
#define image_height 128

#ifndef filter_width
#define filter_width 5
#endif
#ifndef filter_height
#define filter_height 5
#endif

#ifndef block_size_x
#define block_size_x 16
#endif
#ifndef block_size_y
#define block_size_y 4
#endif
#ifndef tile_size_x
#define tile_size_x 1
#endif
#ifndef tile_size_y
#define tile_size_y 1
#endif

#define input_width (image_width + filter_width - 1)
#define input_height (image_height + filter_height - 1)
#define patch_width (block_size_x * tile_size_x + filter_width - 1)
#define patch_height (block_size_y * tile_size_y + filter_height - 1)

#if read_only == 1
#define LOAD(address) __ldg(address)
#else
#define LOAD(address) (*(address))
#endif

// One more column puts the rows of the patch in different banks.
#if use_padding == 1
#define patch_pitch (patch_width + 1)
#else
#define patch_pitch patch_width
#endif

__constant__ float d_filter[filter_height * filter_width];

__global__ void convolution_kernel(float *output, float *input) {
    __shared__ float patch[patch_height][patch_pitch];
    const int tx = threadIdx.x, ty = threadIdx.y;
    const int left = blockIdx.x * block_size_x * tile_size_x;
    const int top = blockIdx.y * block_size_y * tile_size_y;

    for (int i = ty; i < patch_height; i += block_size_y)
        for (int j = tx; j < patch_width; j += block_size_x)
            if (top + i < input_height && left + j < input_width)
                patch[i][j] = LOAD(input + (top + i) * input_width + left + j);
    __syncthreads();

    #pragma unroll
    for (int a = 0; a < tile_size_y; a++) {
        #pragma unroll
        for (int b = 0; b < tile_size_x; b++) {
            const int y = ty + a * block_size_y, x = tx + b * block_size_x;
            if (top + y >= image_height || left + x >= image_width) continue;
            float sum = 0.0f;
            for (int i = 0; i < filter_height; i++)
                for (int j = 0; j < filter_width; j++)
                    sum += patch[y + i][x + j] * d_filter[i * filter_width + j];
            output[(top + y) * image_width + left + x] = sum;
        }
    }
}
