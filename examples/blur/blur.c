/* The mean of each 3 by 3 window. `in` has a border of one all round. */
void blur(float *restrict out, const float *restrict in, int h, int w) {
    for (int left = 0; left < w; left += STRIP) {
        int right = left + STRIP < w ? left + STRIP : w;
        for (int y = 0; y < h; y++) {
            const float *a = in + y * (w + 2), *b = a + w + 2, *c = b + w + 2;
#if SEPARATE
            float sums[STRIP + 2];
            for (int x = left; x < right + 2; x++) sums[x - left] = a[x] + b[x] + c[x];
            for (int x = left; x < right; x++)
                out[y * w + x] = (sums[x - left] + sums[x - left + 1] + sums[x - left + 2]) / 9;
#else
            for (int x = left; x < right; x++) {
                float sum = 0;
                for (int i = x; i < x + 3; i++) sum += a[i] + b[i] + c[i];
                out[y * w + x] = sum / 9;
            }
#endif
        }
    }
}
