// The device behind both stand-ins. Like a real one, it runs nothing until its stream is waited
// for, refuses what the API references call invalid, and is useless after an illegal address.
#include <dlfcn.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "activity.h"
#include "work.h"

// Both vendors use these numbers.
enum Code { OK = 0, INVALID = 1, UNSTARTED = 3, NO_DEVICE = 101, BAD_IMAGE = 200, NO_CONTEXT = 201,
            BAD_HANDLE = 400, NOT_FOUND = 500, NOT_READY = 600, ILLEGAL = 700, UNSUPPORTED = 801 };

namespace device {
constexpr int COUNT = 2;
struct Event { double ms = -1; };
struct Function { void *(*pack)(void **); unsigned most_shared; std::string name; };

static bool started;
static int chosen = -1, stream;
static Code poisoned = OK;
static std::vector<std::function<void()>> queue;
static std::map<uintptr_t, size_t> allocations;
static sigjmp_buf fault;

static void note(const char *what) {
    if (const char *path = getenv("STANDIN_LOG"))
        std::ofstream(path, std::ios::app) << what << ' ' << chosen << '\n';
}

static bool can_wait() { return !getenv("STANDIN_CANNOT_WAIT"); }
static Code known(int index) { return !started ? UNSTARTED : 0 <= index && index < COUNT ? OK : NO_DEVICE; }
static Code ready() { return !started ? UNSTARTED : chosen < 0 ? NO_CONTEXT : poisoned; }
static Code on(void *handle) { return ready() ? ready() : handle == &stream ? OK : BAD_HANDLE; }

static Code allocate(void **address, size_t size) {
    if (ready() || !size) return ready() ? ready() : INVALID;
    *address = memset(aligned_alloc(256, size + -size % 256), 0xCD, size);
    allocations[(uintptr_t)*address] = size;
    return OK;
}

static Code enqueue(void *handle, std::function<void()> step) {
    if (!on(handle)) queue.push_back(step);
    return on(handle);
}

static Code copy(void *to, const void *from, uintptr_t on_device, size_t size, void *handle) {
    auto next = allocations.upper_bound(on_device);
    if (next-- == allocations.begin() || on_device + size > next->first + next->second) return INVALID;
    return enqueue(handle, [=] { memcpy(to, from, size); });
}

static Code drain() {
    if (ready()) return ready();
    struct sigaction catching = {}, before;
    catching.sa_handler = [](int) { siglongjmp(fault, 1); };
    sigaction(SIGSEGV, &catching, &before);
    if (sigsetjmp(fault, 1)) poisoned = ILLEGAL;
    else for (auto &step : queue) step();
    sigaction(SIGSEGV, &before, nullptr);
    queue.clear();
    return poisoned;
}

template <class Word> Code wait_for(void *handle, const volatile Word *flag, Word value) {
    if (!can_wait()) return UNSUPPORTED;
    note(*flag < value ? "held" : "not-held");
    return enqueue(handle, [=] { while (*flag < value) usleep(1000); });
}

static Code record(void *event, void *handle) {
    using namespace std::chrono;
    ((Event *)event)->ms = -1;
    return enqueue(handle, [=] {
        ((Event *)event)->ms = duration<double, std::milli>(steady_clock::now().time_since_epoch()).count();
    });
}

static Code elapsed(float *ms, void *first, void *last) {
    if (((Event *)first)->ms < 0 || ((Event *)last)->ms < 0) return NOT_READY;
    const char *rate = getenv("STANDIN_CLOCK_RATE");
    *ms = (((Event *)last)->ms - ((Event *)first)->ms) * (rate ? atof(rate) : 1);
    return ready();
}

static Code load(void **module, const char *path, int machine) {
    if (ready()) return ready();
    unsigned char head[20] = {};
    std::ifstream(path).read((char *)head, sizeof head);
    if (memcmp(head, "\177ELF", 4) || head[18] != machine) return BAD_IMAGE;
    const std::string library = std::string(path) + ".so";
    const char *words[] = {TRANSLATE, path, nullptr};
    pid_t child;
    if (access(library.c_str(), F_OK) && !posix_spawn(&child, words[0], 0, 0, (char **)words, environ))
        waitpid(child, nullptr, 0);
    return (*module = dlopen(library.c_str(), RTLD_NOW)) ? OK : BAD_IMAGE;
}

static Code find(void **function, void *module, const char *name, unsigned most_shared) {
    void *pack = dlsym(module, (std::string("pack_") + name).c_str());
    if (pack) *function = new Function{(void *(*)(void **))pack, most_shared, name};
    return pack ? OK : NOT_FOUND;
}

static Code variable(void **address, size_t *size, void *module, const char *name) {
    auto find = (size_t (*)(void **))dlsym(module, (std::string("find_") + name).c_str());
    if (!find) return NOT_FOUND;
    *size = find(address);
    allocations[(uintptr_t)*address] = *size;
    return OK;
}

static Code launch(void *handle, Extent grid, Extent block, unsigned shared, void *stream, void **at) {
    auto function = (Function *)handle;
    const unsigned threads = block.x * block.y * block.z;
    if (!grid.x || !grid.y || !grid.z || !threads || threads > 1024) return INVALID;
    if (!at || shared > function->most_shared) return INVALID;
    std::shared_ptr<Work> work((Work *)function->pack(at));
    work->shared_bytes = shared;
    return enqueue(stream, [=] { activity::record([&] { work->run(grid, block); }); });
}

static Code bus_id(char *text, int size, int index, int first_bus) {
    snprintf(text, size, "FFFF:C%d:00.0", first_bus + index);
    return known(index);
}
}  // namespace device
