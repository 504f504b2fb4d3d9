// A stand-in NVML for the stand-in GB10, which draws 10 W idle and 60 W at work. With -DSMI it is
// nvidia-smi, for the one query that the GPU report makes.
#include <signal.h>

#include <algorithm>
#include <map>

#include "activity.h"

enum { OK = 0, UNSUPPORTED = 3, NOT_FOUND = 6, TOO_SMALL = 7 };
struct Process { unsigned pid; unsigned long long memory; unsigned instance[2]; };
struct Sample { unsigned pid; unsigned long long at; unsigned sm, memory, encoder, decoder; };

// The part of the last second for which each live process ran kernels.
static std::map<unsigned, double> shares() {
    std::map<unsigned, double> found;
    const double since_s = activity::now_s() - 1;
    for (auto span : activity::spans())
        found[span.pid] += std::max(0.0, span.end_s - std::max(span.start_s, since_s));
    for (auto at = found.begin(); at != found.end();) at = kill(at->first, 0) ? found.erase(at) : ++at;
    return found;
}

static unsigned busy_percent() {
    double sum = 0;
    for (auto [pid, share] : shares()) sum += share;
    return 100 * std::min(1.0, sum);
}

template <class Item, class Make> int list(Item *items, unsigned *count, Make make) {
    const auto found = shares();
    const bool fits = found.size() <= (items ? *count : 0);
    *count = found.size();
    if (fits) for (auto [pid, share] : found) *items++ = make(pid, share);
    return fits ? OK : TOO_SMALL;
}

extern "C" {
int nvmlInitWithFlags(unsigned) { return OK; }
int nvmlDeviceGetHandleByUUID(const char *, void **handle) { *handle = (void *)1; return OK; }
int nvmlDeviceGetUtilizationRates(void *, unsigned *rates) { *rates = busy_percent(); return OK; }
int nvmlDeviceGetMemoryInfo(void *, void *) { return UNSUPPORTED; }
int nvmlDeviceGetTemperature(void *, int, unsigned *celsius) { *celsius = 40; return OK; }
int nvmlDeviceGetClockInfo(void *, int, unsigned *mhz) { *mhz = 2400; return OK; }
int nvmlDeviceGetPowerUsage(void *, unsigned *mw) { *mw = 10000 + 500 * busy_percent(); return OK; }

int nvmlDeviceGetTotalEnergyConsumption(void *, unsigned long long *mj) {
    double joules = 10 * activity::now_s();
    for (auto span : activity::spans()) joules += 50 * (span.end_s - span.start_s);
    *mj = 1000 * joules;
    return OK;
}

int nvmlDeviceGetComputeRunningProcesses_v3(void *, unsigned *count, Process *items) {
    return list(items, count, [](unsigned pid, double) { return Process{pid}; });
}

int nvmlDeviceGetProcessUtilization(void *, Sample *items, unsigned *count, unsigned long long) {
    auto make = [](unsigned pid, double share) { return Sample{pid, 0, unsigned(100 * share)}; };
    return shares().empty() ? NOT_FOUND : list(items, count, make);
}
}

#ifdef SMI
int main() { printf("%u, [N/A], [N/A], 40, %.2f, 2400\n", busy_percent(), 10 + busy_percent() / 2.0); }
#endif
