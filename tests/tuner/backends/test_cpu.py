"""The names and caches of CPUs whose cores differ, from made-up /proc and /sys files."""

import pytest

from tests.sysfs import put
from tuner.backends.cpu import last_level_cache_bytes
from tuner.core.cpu_model import cpu_model

MB = 2**20


def machine(root, cores, model="", files=None):
    """Each core is its Arm part number or "", the cores that share its L3, and that L3's MB."""
    name = f"model name\t: {model}\n" if model else ""
    blocks = [
        f"processor\t: {at}\n{name}" + (f"CPU part\t: {part}\n" if part else "")
        for at, (part, _, _) in enumerate(cores)
    ]
    put(root, {"proc/cpuinfo": "\n".join(blocks), **(files or {})})
    for at, (_, shared, size) in enumerate(cores):
        caches = {"index2/size": "512K", "index2/shared_cpu_list": at}
        if size:
            caches |= {"index3/size": f"{1024 * size}K", "index3/shared_cpu_list": shared}
        put(root / f"sys/devices/system/cpu/cpu{at}/cache", caches)
    return root


@pytest.fixture
def gb10(tmp_path):
    clusters = ("0-9", 8), ("10-19", 16)
    return machine(tmp_path, [(p, *c) for c in clusters for p in ["0xd87"] * 5 + ["0xd85"] * 5])


def test_gb10_s_cores_are_four_devices(gb10):
    names = [cpu_model([core], gb10) for core in range(20)]
    assert [names.count(names[core]) for core in (0, 5, 10, 15)] == [5] * 4
    assert names[5].endswith("core with 8 MB L3")
    assert names[15].endswith("core with 16 MB L3")
    assert cpu_model(range(20), gb10) not in names
    assert cpu_model([5, 6], gb10) == names[5]
    assert cpu_model([0, 1, 5], gb10) != cpu_model([0, 5, 6], gb10)


def test_intel_s_efficiency_cores_are_another_device(tmp_path):
    files = {"sys/devices/cpu_atom/cpus": "2-3,5"}
    root = machine(tmp_path, [("", "0-5", 36)] * 6, "Intel(R) Core(TM) i9-13900K", files)
    kinds = [cpu_model([core], root).removeprefix("Intel Core i9-13900K ") for core in range(6)]
    assert kinds == ["P-core", "P-core", "E-core", "E-core", "P-core", "E-core"]
    assert cpu_model(range(6), root) == "Intel Core i9-13900K"


def test_an_ordinary_cpu_keeps_its_name_and_so_its_results(tmp_path):
    cores = [("", "0-1", 32)] * 2 + [("", "2-3", 32)] * 2
    root = machine(tmp_path, cores, "AMD Ryzen 9 7950X 16-Core Processor")
    assert {cpu_model(some, root) for some in ([0], [3], [1, 2], range(4))} == {"AMD Ryzen 9 7950X"}
    assert last_level_cache_bytes([0, 1, 2, 3], root) == 64 * MB


def test_the_rotation_outgrows_all_the_last_level_caches(gb10):
    assert {last_level_cache_bytes(cores, gb10) for cores in ([0], [15], range(20))} == {24 * MB}


def test_one_core_of_a_large_server_does_not_count_all_its_caches(tmp_path):
    root = machine(tmp_path, [("", core, 32) for core in range(12)], "AMD EPYC 9654")
    assert last_level_cache_bytes([11], root) == 64 * MB
    assert last_level_cache_bytes(range(12), root) == 384 * MB
