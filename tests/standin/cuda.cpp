// A stand-in libcuda with two GB10s, built against NVIDIA's own header.
#include <cuda.h>

#include "device.h"

#define R(code) return (CUresult)(code)
using namespace device;

CUresult cuInit(unsigned flags) { if (auto code = getenv("STANDIN_INIT_ERROR")) R(atoi(code)); started = !flags; R(flags ? INVALID : OK); }
CUresult cuDriverGetVersion(int *version) { *version = CUDA_VERSION; R(OK); }
CUresult cuGetErrorString(CUresult, const char **text) { *text = "the stand-in refuses"; R(OK); }
CUresult cuDeviceGetCount(int *count) { *count = COUNT; R(known(0)); }
CUresult cuDeviceGet(CUdevice *handle, int index) { *handle = index; R(known(index)); }
CUresult cuDeviceGetName(char *text, int size, CUdevice d) { snprintf(text, size, "NVIDIA GB10"); R(known(d)); }
CUresult cuDeviceGetUuid(CUuuid *id, CUdevice d) { memset(id->bytes, 0x10 + d, 16); R(known(d)); }
CUresult cuDeviceGetPCIBusId(char *text, int size, CUdevice d) { R(bus_id(text, size, d, 0)); }
CUresult cuDeviceTotalMem(size_t *bytes, CUdevice d) { *bytes = 8ul << 30; R(known(d)); }

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute name, CUdevice d) {
    switch (name) {
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: *value = 1 << 20; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = 48; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = 12; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = 1; break;
    case CU_DEVICE_ATTRIBUTE_INTEGRATED: *value = 1; break;
    default: R(INVALID);
    }
    R(known(d));
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *c, CUdevice d) { *c = (CUcontext)(d + 1l); R(known(d)); }
CUresult cuCtxSetCurrent(CUcontext c) { chosen = (long)c - 1; note("opened"); R(known(chosen)); }
CUresult cuStreamCreate(CUstream *s, unsigned) { *s = (CUstream)&stream; R(ready()); }
CUresult cuStreamSynchronize(CUstream s) { R(on(s) ? on(s) : drain()); }
CUresult cuEventCreate(CUevent *e, unsigned flags) { *e = (CUevent) new Event; R(flags & CU_EVENT_DISABLE_TIMING ? INVALID : ready()); }
CUresult cuEventRecord(CUevent e, CUstream s) { R(record(e, s)); }
CUresult cuEventSynchronize(CUevent) { R(drain()); }
CUresult cuEventElapsedTime(float *ms, CUevent first, CUevent last) { R(elapsed(ms, first, last)); }
CUresult cuMemAlloc(CUdeviceptr *address, size_t size) { R(allocate((void **)address, size)); }
CUresult cuMemHostAlloc(void **address, size_t size, unsigned flags) { R(flags & CU_MEMHOSTALLOC_DEVICEMAP ? allocate(address, size) : INVALID); }
// Not the host's address, so that a mix-up shows.
CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *host, unsigned) { *address = ~(CUdeviceptr)host; R(ready()); }
CUresult cuStreamWaitValue32(CUstream s, CUdeviceptr flag, cuuint32_t value, unsigned how) { R(how == CU_STREAM_WAIT_VALUE_GEQ ? wait_for(s, (cuuint32_t *)~flag, value) : INVALID); }
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream s) { R(copy((void *)to, from, to, size, s)); }
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream s) { R(copy(to, (void *)from, from, size, s)); }
CUresult cuModuleLoad(CUmodule *module, const char *path) { R(load((void **)module, path, 190)); }
CUresult cuModuleGetFunction(CUfunction *f, CUmodule module, const char *name) { R(find((void **)f, module, name, 48 << 10)); }
CUresult cuModuleGetGlobal(CUdeviceptr *address, size_t *size, CUmodule module, const char *name) { R(variable((void **)address, size, module, name)); }
CUresult cuFuncGetAttribute(int *value, CUfunction_attribute name, CUfunction) { *value = 0; R(name == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES ? OK : INVALID); }

CUresult cuFuncSetAttribute(CUfunction f, CUfunction_attribute name, int value) {
    if (name != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || value > 99 << 10) R(INVALID);
    ((Function *)f)->most_shared = value;
    note(("opted-in " + ((Function *)f)->name).c_str());
    R(OK);
}

CUresult cuLaunchKernel(CUfunction f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                        unsigned bz, unsigned shared, CUstream s, void **at, void **extra) {
    R(extra ? INVALID : launch(f, {gx, gy, gz}, {bx, by, bz}, shared, s, at));
}

CUresult cuGetProcAddress(const char *name, void **function, int, cuuint64_t, CUdriverProcAddressQueryResult *) {
#define F(name) {#name, (void *)name}
    static const std::map<std::string, void *> all = {
        F(cuInit), F(cuDriverGetVersion), F(cuGetErrorString), F(cuDeviceGetCount), F(cuDeviceGet),
        F(cuDeviceGetName), F(cuDeviceGetUuid), F(cuDeviceGetPCIBusId), F(cuDeviceTotalMem),
        F(cuDeviceGetAttribute), F(cuDevicePrimaryCtxRetain), F(cuCtxSetCurrent), F(cuStreamCreate),
        F(cuStreamSynchronize), F(cuEventCreate), F(cuEventRecord), F(cuEventSynchronize),
        F(cuEventElapsedTime), F(cuMemAlloc), F(cuMemHostAlloc), F(cuMemHostGetDevicePointer),
        F(cuStreamWaitValue32), F(cuMemcpyHtoDAsync), F(cuMemcpyDtoHAsync), F(cuModuleLoad),
        F(cuModuleGetFunction), F(cuFuncGetAttribute), F(cuFuncSetAttribute), F(cuLaunchKernel),
        F(cuModuleGetGlobal),
    };
    *function = all.count(name) ? all.at(name) : nullptr;
    R(OK);
}
