// c = a + b on the CPU, STEP elements at a time. The entry is, for example, ops::vector_add<float, 8>.
#include <algorithm>
#include <functional>

namespace ops {
template <typename T, int STEP>
void vector_add(T *c, const T *a, const T *b, int n) {
    int i = 0;
    for (; i + STEP <= n; i += STEP)
        for (int j = 0; j < STEP; j++) c[i + j] = a[i + j] + b[i + j];
    std::transform(a + i, a + n, b + i, c + i, std::plus<T>());
}
}  // namespace ops
