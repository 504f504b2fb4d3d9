// One step of a five-point average. The cells on the edge are not written.
// Knobs: block_size_x, block_size_y.
#define domain_width 256
#define domain_height 128

__kernel void stencil_kernel(__global float *x_new, __global float *x_old) {
    const int column = get_group_id(0) * block_size_x + get_local_id(0);
    const int row = get_group_id(1) * block_size_y + get_local_id(1);
    if (row > 0 && row < domain_height - 1 && column > 0 && column < domain_width - 1) {
        const int at = row * domain_width + column;
        const float around = x_old[at - 1] + x_old[at + 1] + x_old[at - domain_width] + x_old[at + domain_width];
        x_new[at] = (x_old[at] + around) / 5.0f;
    }
}
