// The stand-in driver writes down when kernels run, and the stand-in NVML reads that.
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>

namespace activity {
struct Span { long pid; double start_s, end_s; };

static double now_s() {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

static FILE *open(const char *mode) {
    const char *path = getenv("STANDIN_ACTIVITY");
    return path ? fopen(path, mode) : nullptr;
}

template <class Work> void record(Work work) {
    static FILE *file = open("ab");
    Span span = {getpid(), now_s()};
    work();
    span.end_s = now_s();
    if (file) fwrite(&span, sizeof span, 1, file), fflush(file);
}

inline std::vector<Span> spans() {
    std::vector<Span> all;
    if (FILE *file = open("rb")) {
        for (Span span; fread(&span, sizeof span, 1, file);) all.push_back(span);
        fclose(file);
    }
    return all;
}
}  // namespace activity
