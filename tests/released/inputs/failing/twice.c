#if MODE == 2
#error this mode does not build
#endif

void twice(float *y, const float *x, int n) {
    for (int i = 0; i < n; i++) y[i] = (2 + MODE) * x[i];
}
