// One step of a five-point average. The cells on the edge are not written.
// Knobs: block_size_x, block_size_y.
#define domain_width 256
#define domain_height 128

__global__ void stencil_kernel(float *x_new, float *x_old) {
    const int column = blockIdx.x * block_size_x + threadIdx.x;
    const int row = blockIdx.y * block_size_y + threadIdx.y;
    if (row > 0 && row < domain_height - 1 && column > 0 && column < domain_width - 1) {
        const int at = row * domain_width + column;
        const float around = x_old[at - 1] + x_old[at + 1] + x_old[at - domain_width] + x_old[at + domain_width];
        x_new[at] = (x_old[at] + around) / 5.0f;
    }
}
