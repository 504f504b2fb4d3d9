"""Several kinds of device on one field, from the command line."""

import shutil
import sys

import pytest

from tests.support import CONTRACT, SCALE, edit, wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def task(tmp_path):
    folder = shutil.copytree(CONTRACT, tmp_path / "contract")
    edit(folder / "task.toml", "[knobs]", 'rules = ["MODE < 2", "TURNS == 1"]\n[knobs]')
    return folder


def test_devices_says_what_to_install(fleet, tmp_path):
    """As in the default install, whatever this one has."""
    hide = "import sys; sys.modules.update(dict.fromkeys(['cuda', 'pyopencl', 'wgpu']))"
    command = sys.executable, "-c", f"{hide}; from fleet.cli import main; main()"
    done = fleet.finish(fleet.start("devices", command=command, FLEET_BACKENDS="", CC="absent"))
    assert "\ncpu " in done.stdout
    for remedy in 'pip install ".[cuda]"', '".[opencl]"', '".[wgpu]"', "apt-get install gcc":
        assert remedy in done.stdout


def test_devices_lists_gpus_before_the_cpu_and_software_after(fleet, selector_for):
    for backend in "opencl", "cuda":
        selector_for(backend)
    found = fleet.json("devices", FLEET_BACKENDS="cuda,opencl")["devices"]
    assert [each["selectors"] for each in found[:2]] == [["cuda:0"], ["cuda:1"]]
    assert (found[0]["device"], found[0]["arch"], found[0]["load"]["busy"]) == (
        "NVIDIA GB10",
        "sm_121",
        None,
    )
    assert [each["software"] for each in found if each["vendor"] == "cpu"][:2] == [False, True]


def test_one_task_tunes_on_three_backends(fleet, task, selector_for):
    selectors = list(map(selector_for, ["cuda", "hip", "wgpu"]))
    fleet("submit", task, "--budget", 2)
    said = fleet("agent", "--box", "gfx1151", "--until-idle", FLEET_BACKENDS="cuda,hip").stderr
    assert "took hip:1 (gfx1151)" in said
    said = fleet("agent", "--box", "mi300", "--until-idle", FLEET_BACKENDS="cuda").stderr
    assert "sounds like another GPU" in said
    fleet("agent", "--box", "soft", "--device", selectors[2], "--until-idle")
    winners = {each["backend"]: each["device"] for each in fleet.json("winners")}
    assert winners == {"cuda": "NVIDIA GB10", "hip": "gfx1151", "wgpu": winners["wgpu"]}
    assert "(wgpu)" in fleet("winners", COLUMNS=200).stdout
    (trial, *_) = fleet.json("trials", "--device", "gfx1151")
    again = fleet.json("check", "contract", "--trial", trial["id"], FLEET_BACKENDS="cuda,hip")
    assert again[0]["backend"] == "hip"


def test_an_agent_skips_what_it_cannot_run_and_the_dashboard_says_so(fleet, task, selector_for):
    selector_for("hip")
    fleet("submit", SCALE)
    agent = fleet.start("agent", "--box", "gpu", "--device", "hip:0")
    why = "it has kernels for c, and this box runs hip"
    wait_for(lambda: fleet.json("tasks")[0]["skipped"] == {"gpu": why})
    assert f"gpu skips scale: {why}" in fleet("status").stdout
    assert f"skips scale: {why}" in fleet("tui", "--once", COLUMNS=120).stdout
    assert f"Skipping scale: {why}" in agent.log.read_text()

    # The stand-ins give hip:0 and cuda:1 one address, so they are one device.
    done = fleet("tune", task, "--device", selector_for("cuda"), status=3)
    assert "holds this device as hip:0" in done.stderr
    fleet("agent", "--box", "other", "--device", "cuda:1", status=3)
