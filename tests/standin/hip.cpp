// A stand-in libamdhip64 with two gfx1151s. Its declarations follow AMD's API reference.
// Its first device has the address of libcuda's second, to stand for one GPU with two backends.
#include "device.h"

using namespace device;
extern "C" {

int hipInit(unsigned flags) { started = !flags; return flags ? INVALID : OK; }
int hipRuntimeGetVersion(int *version) { *version = 60342134; return OK; }
const char *hipGetErrorName(int code) { return code == ILLEGAL ? "hipErrorIllegalAddress" : "hipErrorUnknown"; }
const char *hipGetErrorString(int) { return "the stand-in refuses"; }
int hipGetDeviceCount(int *count) { *count = COUNT; return known(0); }
int hipSetDevice(int d) { chosen = d; note("opened"); return known(d); }
int hipDeviceGetPCIBusId(char *text, int size, int d) { return bus_id(text, size, d, 1); }
int hipDeviceTotalMem(size_t *bytes, int d) { *bytes = 8ul << 30; return known(d); }

int hipGetDevicePropertiesR0600(char *properties, int d) {
    memset(properties, 0, 1472);
    strcpy(properties, "AMD Radeon Graphics");
    strcpy(properties + 1160, "gfx1151");
    return known(d);
}

int hipDeviceGetAttribute(int *value, int name, int d) {
    const std::map<int, int> all = {{16, 1}, {63, 20}, {10013, can_wait()}};
    if (!all.count(name)) return INVALID;
    *value = all.at(name);
    return known(d);
}

int hipStreamCreateWithFlags(void **s, unsigned) { *s = &stream; return ready(); }
int hipStreamSynchronize(void *s) { return on(s) ? on(s) : drain(); }
int hipStreamWaitValue64(void *s, uint64_t *flag, uint64_t value, unsigned how, uint64_t mask) { return how || ~mask ? INVALID : wait_for(s, flag, value); }
int hipEventCreate(void **e) { *e = new Event; return ready(); }
int hipEventRecord(void *e, void *s) { return record(e, s); }
int hipEventSynchronize(void *) { return drain(); }
int hipEventElapsedTime(float *ms, void *first, void *last) { return elapsed(ms, first, last); }
int hipMalloc(void **address, size_t size) { return allocate(address, size); }
int hipExtMallocWithFlags(void **address, size_t size, unsigned kind) { return kind == 2 && size == 8 ? allocate(address, size) : INVALID; }
int hipMemcpyHtoDAsync(void *to, void *from, size_t size, void *s) { return copy(to, from, (uintptr_t)to, size, s); }
int hipMemcpyDtoHAsync(void *to, void *from, size_t size, void *s) { return copy(to, from, (uintptr_t)from, size, s); }
int hipModuleLoad(void **module, const char *path) { return load(module, path, 224); }
int hipModuleGetFunction(void **f, void *module, const char *name) { return find(f, module, name, 64 << 10); }
int hipModuleGetGlobal(void **address, size_t *size, void *module, const char *name) { return variable(address, size, module, name); }

int hipModuleLaunchKernel(void *f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                          unsigned bz, unsigned shared, void *s, void **at, void **extra) {
    return extra ? INVALID : launch(f, {gx, gy, gz}, {bx, by, bz}, shared, s, at);
}
}
