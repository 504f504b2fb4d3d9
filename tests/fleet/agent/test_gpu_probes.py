"""The probes on fixtures: NVML's answers, sysfs's files and ioreg's output are all made up."""

import os
import plistlib
import struct
from dataclasses import replace
from types import SimpleNamespace as Item

import psutil
import pynvml
import pytest

from fleet.agent.probes import Load
from fleet.agent.probes.cpu import Package
from fleet.agent.probes.gpu import GpuProbe
from fleet.agent.probes.vendors import AmdSensors, AppleSensors, NvidiaSensors, probe_for
from tests.sysfs import ADDRESS, add_card, put
from tuner.backends.base import Device

US, THEM = os.getpid(), 4_000_000
GPU = Device("gpu:0", "gpu", "any", [0], 1, 2**36, [f"gpu-{ADDRESS}"], vendor="other")


class Clock:
    now = 100.0

    def __call__(self):
        return self.now


def while_we_run(probe):
    with probe.meters().running():
        return probe.load()


@pytest.fixture
def nvml(monkeypatch):
    """Gives the answers of the second of two GPUs. One that is left out is not supported."""
    answers = {
        "UtilizationRates": Item(gpu=90),
        "MemoryInfo": Item(used=1, total=4),
        "Temperature": 61,
        "PowerUsage": 45_500,
        "TotalEnergyConsumption": 7_000,
        "ClockInfo": 2400,
        "CurrentClocksEventReasons": 0,
        "ComputeRunningProcesses": [Item(pid=US)],
        "ProcessUtilization": [Item(pid=US, smUtil=90)],
    }

    def answer(what, handle, *arguments):
        if handle != "ours" or (found := answers.get(what)) is None:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        if isinstance(found, Exception):
            raise found
        return found

    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    for name in (name for name in dir(pynvml) if name.startswith("nvmlDeviceGet")):
        monkeypatch.setattr(pynvml, name, lambda *given, what=name[13:]: answer(what, *given))
    for way, ours in ("UUID", "GPU-1"), ("PciBusId", ADDRESS), ("Index", 1):
        monkeypatch.setattr(
            pynvml,
            f"nvmlDeviceGetHandleBy{way}",
            lambda key, ours=ours: "ours" if key == ours else "other",
        )
    return answers


def nvidia(**more):
    return probe_for(replace(GPU, vendor="nvidia", **more))


@pytest.mark.parametrize("identity", [{"uuid": "GPU-1", "ids": []}, {}])
def test_nvidia_is_found_by_uuid_or_address_and_not_by_index(nvml, identity):
    probe = nvidia(**identity)
    assert while_we_run(probe) == Load(0.9, 0, 0.25, 61, 45.5, 2400, False)
    assert probe.meters().power.energy_j() == 7


def test_a_gb10_has_the_host_s_memory(nvml, monkeypatch):
    del nvml["MemoryInfo"]
    monkeypatch.setattr(psutil, "virtual_memory", lambda: Item(percent=40))
    assert (nvidia(integrated=True).load().memory, nvidia().load().memory) == (0.4, None)


def test_mig_has_no_utilisation(nvml):
    del nvml["UtilizationRates"]
    load = nvidia().load()
    assert (load.busy, load.foreign, load.temperature_c) == (None, None, 61)


@pytest.mark.parametrize(
    ("bits", "slowed"),
    [(0x1, False), (0x6, False), (0x8, True), (0x21, True), (0x40, True), (0x80, True)],
)
@pytest.mark.parametrize("name", ["CurrentClocksEventReasons", "CurrentClocksThrottleReasons"])
def test_only_some_clock_events_are_throttling(nvml, name, bits, slowed):
    del nvml["CurrentClocksEventReasons"]
    nvml[name] = bits
    assert nvidia().load().throttled is slowed


@pytest.mark.parametrize(
    ("listed", "samples", "foreign"),
    [
        ([US, THEM], {US: 30, THEM: 60}, 0.6),
        ([US, THEM], {US: 90}, 0),
        ([US], {US: 30, THEM: 60}, 0),
        ([US, THEM], None, None),
        ([US], None, 0),
        ([THEM, THEM + 1], {THEM: 90}, None),
        ([], None, None),
    ],
    ids=["rival", "idle context", "ended", "no samples", "alone", "container", "WSL"],
)
def test_nvidia_tells_our_load_from_others(nvml, listed, samples, foreign):
    nvml["ComputeRunningProcesses"] = [Item(pid=pid, usedGpuMemory=None) for pid in listed]
    found = samples and [Item(pid=pid, smUtil=share) for pid, share in samples.items()]
    nvml["ProcessUtilization"] = found or pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
    probe = nvidia()
    assert while_we_run(probe).foreign == foreign
    assert (probe.meters().refusal(0) is not None) == bool(foreign)


def test_once_we_have_been_quiet_all_load_is_foreign(nvml):
    nvml["ComputeRunningProcesses"] = []
    probe = GpuProbe(NvidiaSensors(GPU), clock := Clock())
    assert (while_we_run(probe).foreign, probe.load().foreign) == (None, None)
    clock.now += 2
    assert probe.load().foreign == 0.9


def test_what_cannot_be_read_is_unknown(monkeypatch):
    def absent():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    monkeypatch.setattr(pynvml, "nvmlInit", absent)
    monkeypatch.setenv("PATH", "")
    for vendor in "nvidia", "amd", "apple", "intel":
        probe = probe_for(replace(GPU, vendor=vendor, ids=["gpu-ffff:ff:00.0"]))
        assert (probe.load(), probe.meters().power) == (Load(), None)


APU = {
    "gpu_busy_percent": 80,
    "mem_info_vram_used": 500,
    "mem_info_vram_total": 512,
    "mem_info_gtt_used": 1500,
    "mem_info_gtt_total": 7488,
    "hwmon/hwmon4/temp1_input": 55_000,
    "hwmon/hwmon4/power1_average": 85_000_000,
    "hwmon/hwmon4/freq1_input": 2_900_000_000,
}


@pytest.fixture
def amd(tmp_path):
    add_card(tmp_path, {"gpu_busy_percent": 1}, "0000:03:00.0", minor=128)
    card, clock = add_card(tmp_path, APU, minor=129), Clock()

    def probe(integrated=True):
        return GpuProbe(AmdSensors(replace(GPU, integrated=integrated), tmp_path, clock), clock)

    def client(pid, busy_ns, descriptor=5, address=ADDRESS):
        text = f"drm-pdev:\t{address}\ndrm-client-id:\t{pid}\ndrm-engine-compute:\t{busy_ns} ns"
        put(tmp_path, {f"proc/{pid}/fdinfo/{descriptor}": text, f"proc/{pid}/fd/0": ""})
        if not (link := tmp_path / f"proc/{pid}/fd/{descriptor}").is_symlink():
            link.symlink_to("/dev/dri/renderD129")

    return Item(card=card, clock=clock, probe=probe, client=client)


def test_amd_s_units_and_an_apu_s_memory(amd):
    assert amd.probe().load() == Load(0.8, 0.8, 0.25, 55, 85, 2900, None)
    assert amd.probe(integrated=False).load().memory == 500 / 512
    assert amd.probe().meters().power.power_w() == 85


def test_an_amd_file_that_is_there_may_fail_to_read(amd):
    (amd.card / "gpu_busy_percent").unlink()
    (amd.card / "gpu_busy_percent").mkdir()
    put(
        amd.card,
        {
            "hwmon/hwmon4/temp1_input": 0,
            "mem_info_gtt_total": "N/A",
            "hwmon/hwmon4/power1_average": "",
        },
    )
    put(amd.card, {"hwmon/hwmon4/power1_input": 9_000_000, "gpu_metrics": b"\x78\0\1\3"})
    assert amd.probe().load() == Load(power_w=9, clock_mhz=2900)


def test_vulkan_work_is_told_apart_by_fdinfo(amd, tmp_path):
    def at(ours_ns, theirs_ns):
        amd.client(US, ours_ns)
        amd.client(THEM, theirs_ns)
        amd.client(THEM, theirs_ns, descriptor=6)
        amd.client(THEM + 1, 9 * theirs_ns, address="0000:03:00.0")

    put(tmp_path, {f"sys/class/kfd/kfd/proc/{THEM + 2}/pasid": 1})
    at(0, 10**9)
    probe = amd.probe()
    at(10**9, 16 * 10**8)
    amd.clock.now += 2
    assert while_we_run(probe).foreign == pytest.approx(0.3)


def test_idle_hip_processes_that_pin_busy_refuse_no_timing(amd, tmp_path):
    put(amd.card, {"gpu_busy_percent": 100})
    put(tmp_path, {f"sys/class/kfd/kfd/proc/{US}/pasid": 1})
    assert while_we_run(amd.probe()).foreign == 0
    put(tmp_path, {f"sys/class/kfd/kfd/proc/{THEM}/pasid": 2})
    probe = amd.probe()
    assert (probe.load().foreign, probe.meters().refusal(0)) == (1, None)
    assert while_we_run(probe).foreign is None


def test_a_hip_job_that_was_busy_before_us_refuses_timings_for_a_while(amd, tmp_path):
    put(tmp_path, {f"sys/class/kfd/kfd/proc/{THEM}/pasid": 1})
    probe = amd.probe()
    put(tmp_path, {f"sys/class/kfd/kfd/proc/{US}/pasid": 2})
    assert while_we_run(probe).foreign == 0.8
    assert probe.meters().refusal(0)
    amd.clock.now += 31
    assert probe.meters().refusal(0) is None


def test_amd_throttling_is_read_from_its_metrics(amd):
    def throttled(version, at, value):
        metrics = bytearray(struct.pack("<HBB", 264, *version).ljust(264, b"\0"))
        struct.pack_into("<Q", metrics, at, value)
        put(amd.card, {"gpu_metrics": bytes(metrics)})
        return probe.load().throttled

    probe = amd.probe()
    assert [throttled((1, 3), 112, bits) for bits in (1, 1 << 33, 2**64 - 1)] == [False, True, None]
    assert [throttled((3, 0), 248, count) for count in (5, 5, 9)] == [None, False, True]
    assert throttled((9, 9), 112, 1 << 33) is None


def test_apple_s_load_comes_from_ioreg(tmp_path, monkeypatch):
    def say(ours_ns, theirs_ns):
        figures = {"Device Utilization %": 70, "In use system memory": 2**33}
        clients = [
            {
                "IOUserClientCreator": f"pid {pid}, some, name",
                "AppUsage": [{"accumulatedGPUTime": ns}] * 2,
            }
            for pid, ns in ((US, ours_ns), (THEM, theirs_ns))
        ]
        put(tmp_path, {"IOAccelerator": plistlib.dumps([{"PerformanceStatistics": figures}])})
        put(tmp_path, {"AGXDeviceUserClient": plistlib.dumps([*clients, {"AppUsage": 3}])})

    put(
        tmp_path,
        {"ioreg": f'#!/bin/sh\n[ "$1 $2 $3 $4 $6" = "-r -d 1 -c -a" ] && cat {tmp_path}/$5'},
    )
    (tmp_path / "ioreg").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr("fleet.agent.probes.vendors.IOREG_LIMIT_S", 60)
    say(0, 0)
    probe = GpuProbe(AppleSensors(GPU, clock := Clock()), clock)
    say(10**8, 2 * 10**8)
    clock.now += 1
    assert while_we_run(probe) == Load(pytest.approx(0.7), pytest.approx(0.4), 0.125)
    put(tmp_path, {"IOAccelerator": "<?xml version"})
    assert probe.load() == Load()


def test_the_cpu_s_energy_counter_wraps_and_its_throttling_is_counted(tmp_path):
    zone, core = "sys/class/powercap/intel-rapl:0", "sys/devices/system/cpu/cpu1"
    put(
        tmp_path / zone, {"name": "package-0", "energy_uj": 9_000_000, "max_energy_range_uj": 10**7}
    )
    put(tmp_path / f"{zone}:0", {"name": "core", "energy_uj": 1})
    put(
        tmp_path / core,
        {"cpufreq/scaling_cur_freq": 3_200_000, "thermal_throttle/core_throttle_count": 4},
    )
    package = Package([1], tmp_path)
    put(tmp_path, {f"{zone}/energy_uj": 2_000_000, f"{zone}:0/energy_uj": 5_000_000})
    assert (package.energy_j(), package.clock_mhz(), package.throttled()) == (3, 3200, False)
    put(tmp_path / core, {"thermal_throttle/core_throttle_count": 5})
    assert package.throttled()
    bare = Package([0], tmp_path / "none")
    assert [bare.energy_j(), bare.power_w(), bare.clock_mhz(), bare.throttled()] == [None] * 4
