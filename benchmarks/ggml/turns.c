/* Times ggml's product and ours, each on its own ring of copies of one matrix.
 *
 * A turn is a run of products, each on the next copy. For ggml it is one graph, as in a model. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "ggml-alloc.h"
#include "ggml-backend.h"
#include "ggml-cpu.h"
#include "ggml.h"

typedef void Kernel(float *y, const void *w, const float *x, void *rounded, int m, int n, int k);

static struct {
    struct ggml_context *weights, *graphs;
    ggml_backend_buffer_t buffer;
    ggml_backend_t backend;
    struct ggml_cgraph **turns;
    char *copies;
    size_t bytes;
    float *x, *y;
    int m, n, k, calls;
} ring;

static double now(void) {
    struct timespec at;
    clock_gettime(CLOCK_MONOTONIC, &at);
    return at.tv_sec + 1e-9 * at.tv_nsec;
}

static struct ggml_tensor *product_of(struct ggml_tensor *w) {
    struct ggml_tensor *x = ggml_new_tensor_2d(ring.graphs, GGML_TYPE_F32, ring.k, ring.m);
    struct ggml_tensor *y = ggml_mul_mat(ring.graphs, w, x);
    x->data = ring.x, y->data = ring.y;
    return y;
}

/* As llama.cpp chooses: the first buffer type that repacks this matrix, or else the plain one. */
static ggml_backend_buffer_type_t buffer_type_for(struct ggml_tensor *w) {
    ggml_backend_dev_t device = ggml_backend_get_device(ring.backend);
    ggml_backend_dev_get_extra_bufts_t extras = ggml_backend_reg_get_proc_address(
        ggml_backend_cpu_reg(), "ggml_backend_dev_get_extra_bufts");
    for (ggml_backend_buffer_type_t *type = extras(device); *type; type++) {
        w->buffer = ggml_backend_buft_alloc_buffer(*type, 0);
        const int fits = ggml_backend_dev_supports_op(device, product_of(w));
        ggml_backend_buffer_free(w->buffer), w->buffer = NULL;
        if (fits) return *type;
    }
    return ggml_backend_cpu_buffer_type();
}

static void ignore(enum ggml_log_level level, const char *text, void *data) {}

/* Returns the name of ggml's buffer type. */
const char *open_ring(int type, const void *w, float *x, float *y, int m, int n, int k, int turns,
                      int calls, int threads) {
    const size_t copies = (size_t)turns * calls, tensors = (3 * copies + 16) * ggml_tensor_overhead();
    ggml_log_set(ignore, NULL);
    ring.x = x, ring.y = y, ring.m = m, ring.n = n, ring.k = k, ring.calls = calls;
    ring.weights = ggml_init((struct ggml_init_params){tensors, NULL, true});
    ring.graphs = ggml_init((struct ggml_init_params){tensors + turns * ggml_graph_overhead_custom(2 * calls + 2, false), NULL, true});
    ring.backend = ggml_backend_cpu_init();
    ggml_backend_cpu_set_n_threads(ring.backend, threads);
    for (size_t i = 0; i < copies; i++) ggml_new_tensor_2d(ring.weights, type, k, n);
    struct ggml_tensor *each = ggml_get_first_tensor(ring.weights);
    ring.buffer = ggml_backend_alloc_ctx_tensors_from_buft(ring.weights, buffer_type_for(each));
    ring.bytes = (ggml_nbytes(each) + 63) / 64 * 64;
    ring.copies = aligned_alloc(64, copies * ring.bytes);
    ring.turns = calloc(turns, sizeof *ring.turns);
    for (size_t i = 0; i < copies; i++, each = ggml_get_next_tensor(ring.weights, each)) {
        if (i % calls == 0) ring.turns[i / calls] = ggml_new_graph_custom(ring.graphs, 2 * calls + 2, false);
        ggml_backend_tensor_set(each, w, 0, ggml_nbytes(each));
        memcpy(ring.copies + i * ring.bytes, w, ggml_nbytes(each));
        ggml_build_forward_expand(ring.turns[i / calls], product_of(each));
    }
    return ggml_backend_buffer_name(ring.buffer);
}

void close_ring(void) {
    ggml_backend_buffer_free(ring.buffer), ggml_backend_free(ring.backend);
    ggml_free(ring.weights), ggml_free(ring.graphs), free(ring.copies), free(ring.turns);
}

/* Seconds for one product. Without a kernel, they are ggml's. */
double take_turn(int turn, Kernel *kernel) {
    const double start = now();
    if (!kernel) ggml_backend_graph_compute(ring.backend, ring.turns[turn]);
    for (size_t i = 0; kernel && i < ring.calls; i++)
        kernel(ring.y, ring.copies + (turn * ring.calls + i) * ring.bytes, ring.x, NULL, ring.m, ring.n, ring.k);
    return (now() - start) / ring.calls;
}

static void sum_of(const char *bytes, size_t count, int streams) {
    typedef long line __attribute__((vector_size(64)));
    const line *from = (const line *)bytes;
    const size_t lines = count / 64 / streams;
#pragma omp parallel
    {
        line sum = {0};
#pragma omp for schedule(static) nowait
        for (size_t i = 0; i < lines; i++)
            for (const line *at = from + i; at < from + streams * lines; at += lines)
                __builtin_prefetch(at + 32), sum += *at;
        __asm__ volatile("" : : "m"(sum));
    }
}

/* Seconds for one matrix, of a sum over our copies of one turn, in so many streams for each thread.
 * It is one parallel region, or with `each` one for each matrix, as a product must have. */
double read_turn(int turn, int streams, int each) {
    const char *const from = ring.copies + (size_t)turn * ring.calls * ring.bytes;
    const size_t all = ring.calls * ring.bytes, step = each ? ring.bytes : all;
    const double start = now();
    for (size_t at = 0; at < all; at += step) sum_of(from + at, step, streams);
    return (now() - start) / ring.calls;
}
