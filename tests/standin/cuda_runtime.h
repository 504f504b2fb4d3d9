// The runtime calls of a dispatch's launcher. The program defines `launch`, which knows the types.
#pragma once
#include "fibres.h"

struct dim3 : Extent {
    dim3(unsigned x, unsigned y, unsigned z) : Extent{x, y, z} {}
};
int launch(const void *kernel, Extent grid, Extent block, void **arguments, size_t shared);

#define RUNTIME(api)                                                                              \
    typedef int api##Error_t;                                                                     \
    typedef void *api##Stream_t;                                                                  \
    enum { api##Success, api##ErrorInvalidValue, api##FuncAttributeMaxDynamicSharedMemorySize };  \
    static int api##FuncSetAttribute(const void *, int, int) { return 0; }                        \
    static int api##LaunchKernel(const void *f, dim3 g, dim3 b, void **at, size_t bytes, void *) { \
        return launch(f, g, b, at, bytes);                                                        \
    }
RUNTIME(cuda)
RUNTIME(hip)
