#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#if MODE == 2
int broken = no_such_name;
#endif

int main(int count, char **words) {
    int n = atoi(words[1]);
    clock_t started = clock();
    volatile unsigned noise = 0;
    for (long turn = 0; turn < (long)n * TURNS; turn++) noise = noise * noise + n;
    if (MODE == 3) abort();
    while (MODE == 4) noise++;
    printf("{\"time_ms\": %f}\n", 1e-3 + 1e3 * (clock() - started) / CLOCKS_PER_SEC);
    return MODE == 1 || (MODE == 5 && n == 77);
}
