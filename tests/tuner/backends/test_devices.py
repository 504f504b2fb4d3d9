"""One identity for each physical device, and which device a box or a task takes."""

import pytest

from tests.sysfs import ADDRESS, add_card
from tuner.backends import devices
from tuner.backends.devices import SurveyResult, device_for_task, ranked, routes_for_box
from tuner.backends.gpu.identity import DeviceInfo, device_of
from tuner.core.backends import Needs
from tuner.core.errors import InputError


@pytest.mark.parametrize(("version", "name"), [(110501, "gfx1151"), (90010, "gfx90a")])
def test_an_amd_gpu_is_one_device_under_every_backend(tmp_path, version, name):
    add_card(tmp_path, version=version)
    infos = {
        "hip": DeviceInfo("AMD Radeon Graphics", "amd", "", arch="gfx1100", pci=ADDRESS.upper()),
        "opencl": DeviceInfo("Radeon (radeonsi)", "amd", "", pci_ids=[0x1002]),
        "wgpu": DeviceInfo("Radeon 8060S (RADV)", "amd", "", pci_ids=[0x1002, 0x1586]),
    }
    found = [device_of(backend, 0, seen, tmp_path) for backend, seen in infos.items()]
    assert [(each.name, each.ids) for each in found] == [(name, [f"gpu-{ADDRESS}"])] * 3
    gpu, cpu = ranked([SurveyResult(each.backend, [each]) for each in found])
    assert ([way.backend for way in gpu], cpu[0].selector) == ([*infos, "python", "command"], "cpu")


def test_names_and_addresses_are_spelt_one_way(tmp_path):
    def seen(name, vendor, pci=""):
        device = device_of("wgpu", 0, DeviceInfo(name, vendor, "", pci=pci), tmp_path)
        return device.name, device.ids

    assert seen("NVIDIA GB10", "nvidia", "0000000F:01:00.0") == seen(
        "NVIDIA Tegra NVIDIA GB10", "nvidia", "000f:01:00.0"
    )
    assert seen("Apple M4 Max", "apple") == ("Apple M4 Max GPU", ["gpu-apple-m4-max-gpu"])


def test_a_backend_that_cannot_tell_twin_cards_apart_takes_up_both(tmp_path):
    add_card(tmp_path)
    add_card(tmp_path, address="0000:c6:00.0", minor=129)
    seen = DeviceInfo("Radeon", "amd", "", pci_ids=[0x1002, 0x1586])
    assert len(device_of("wgpu", 1, seen, tmp_path).ids) == 2


@pytest.fixture
def machine(monkeypatch, tmp_path):
    def have(*names):
        every = {
            "pocl": ("opencl", DeviceInfo("pthread", "cpu", "PoCL")),
            "apu": (
                "hip",
                DeviceInfo("Radeon", "amd", "", arch="gfx1151", pci="0:c5:00.0", integrated=True),
            ),
            "card": (
                "cuda",
                DeviceInfo("NVIDIA RTX 4090", "nvidia", "", arch="sm_89", pci="0:01:00.0"),
            ),
        }
        found = [
            SurveyResult(b, [device_of(b, 0, seen, tmp_path)]) for b, seen in map(every.get, names)
        ]
        monkeypatch.setenv("FLEET_BACKENDS", "cuda,hip,opencl")
        monkeypatch.setattr(
            devices, "survey", lambda asked: [f for f in found if f.backend in asked]
        )

    return have


@pytest.mark.parametrize(
    ("box", "selector"),
    [
        ("desk", "cuda:0"),
        ("gfx1151", "hip:0"),
        ("my-amd", "hip:0"),
        ("4090", "cuda:0"),
        ("cpu", "cpu"),
        ("opencl:0", "opencl:0"),
    ],
)
def test_a_box_takes_the_device_that_it_names_or_else_the_best(machine, box, selector):
    machine("pocl", "apu", "card")
    assert routes_for_box(box, None)[0].selector == selector


def test_software_is_never_taken_over_the_c_backend(machine):
    machine("pocl")
    assert routes_for_box("desk", None)[0].backend == "c"
    assert device_for_task(Needs(["opencl", "c"]), None, "t").backend == "c"
    assert device_for_task(Needs(["opencl"]), None, "t").backend == "opencl"


def test_a_task_takes_the_best_device_that_it_can_use(machine):
    machine("apu", "card")
    needs = Needs(["c", "hip"]), Needs(["command"]), Needs(["command"], "gpu")
    assert [device_for_task(each, None, "t").selector for each in needs] == [
        "hip:0",
        "cpu",
        "cuda:0",
    ]
    with pytest.raises(InputError, match="no device here can run it"):
        device_for_task(Needs(["wgpu"]), None, "t")
    with pytest.raises(InputError, match="its commands are for a CPU"):
        device_for_task(Needs(["command"]), "cuda:0", "t")
