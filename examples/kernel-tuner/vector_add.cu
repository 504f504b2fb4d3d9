// c = a + b, for any element type. The kernel's name is, for example, vector_add<float>.
// Knob: block_size_x.
template <typename T>
__global__ void vector_add(T *c, const T *a, const T *b, int n) {
    const int i = blockIdx.x * block_size_x + threadIdx.x;
    if (i < n) c[i] = a[i] + b[i];
}
