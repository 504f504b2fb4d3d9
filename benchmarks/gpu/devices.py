"""The steps that list the devices, and compare each probe with its vendor's own tool."""

import os
import platform
import shutil
import subprocess
import time
from dataclasses import asdict
from importlib import metadata
from typing import Any

import numpy as np

from benchmarks.gpu.chain import chain_task, foreign_program, locked_device
from benchmarks.gpu.step import StepRun
from fleet.agent.probes.vendors import probe_for
from fleet.core.version import VERSION
from tuner.backends.base import Device
from tuner.backends.cpu import cpu_device
from tuner.backends.devices import enabled_backends, find_device, own_routes, ranked, survey
from tuner.backends.gpu.identity import AMD, APPLE, NVIDIA, addresses_of
from tuner.core.backends import gpu_backends

PACKAGES = "cuda-bindings", "nvidia-cuda-nvrtc", "pyopencl", "wgpu", "torch", "triton"
SETTLE_S = 2
NVIDIA_QUERY = "utilization.gpu,memory.used,memory.total,temperature.gpu,power.draw,clocks.sm"
# By how much a probe may differ from the tool: an amount, plus a part of the tool's figure.
TOLERANCES = {
    "busy": (0.25, 0),
    "memory": (0.05, 0),
    "temperature_c": (5, 0),
    "power_w": (10, 0.3),
    "clock_mhz": (100, 0.2),
}


def devices(run: StepRun) -> None:
    """Its figure `selectors` has each backend's way to the GPU that the other steps use."""
    installed = {each.name.lower(): each.version for each in metadata.distributions() if each.name}
    versions = {"fleet": VERSION, "python": platform.python_version(), "os": platform.platform()}
    versions["numpy"] = np.__version__  # If it were missing, a survey would blame the driver.
    run.record(versions=versions | {name: installed.get(name) for name in PACKAGES})
    named = find_device(run.selector) if run.selector else None
    backends = [named.backend] if named else enabled_backends()
    found = survey([name for name in backends if name in gpu_backends()])
    every = list(map(own_routes, ranked(found)))
    run.record(
        devices=[asdict(way) for ways in every for way in ways],
        unavailable={
            each.backend: f"{each.problem}. {each.remedy}" for each in found if each.problem
        },
    )
    ways = [named] if named else [way for way in every[0] if not way.on_host]
    if not ways or ways[0].backend not in gpu_backends():
        run.require(False, "No GPU was found. DEVICE=opencl:0 or wgpu:0 can name a software one.")
        ways = []
    for each in found:
        if each.failed or (each.problem and not ways):
            run.require(False, f"{each.backend}: {each.problem}. {each.remedy}")
    if ways:
        selectors = [way.selector for way in ways]
        kind = ", in software" if ways[0].software else ""
        run.record(f"{ways[0].name}{kind}, as {' and '.join(selectors)}", selectors=selectors)


def probes(run: StepRun) -> None:
    with locked_device(run) as device:
        chain_task(run, device)
        idle = _read(device)
        run.record(idle=idle)
        with foreign_program(run):
            loaded = _read(device)
    run.record(under_load=loaded)
    before, after = idle["probe"]["busy"], loaded["probe"]["busy"]
    if before is None or after is None:
        run.require(False, "The probe cannot read how busy the device is.")
        return
    tool = loaded["tool"].get("command", "").partition(" ")[0]
    beside = f"beside {tool}" if tool else "with no vendor's tool here"
    run.record(f"busy {before:.0%} idle and {after:.0%} under load, {beside}")
    run.require(after > before + 0.25, "The probe does not see the load, or the device was busy.")
    for state, reading in ("idle", idle), ("under load", loaded):
        for name, theirs in reading["tool"].get("figures", {}).items():
            ours, (amount, part) = reading["probe"][name], TOLERANCES[name]
            agrees = ours is not None and abs(ours - theirs) <= amount + part * theirs
            run.require(agrees, f"{name}, {state}: the probe reads {ours}, and {tool} {theirs}.")


def _read(device: Device) -> dict[str, Any]:
    probe, host = probe_for(device), probe_for(cpu_device())
    time.sleep(SETTLE_S)
    return {"probe": asdict(probe.load()), "cpu_probe": asdict(host.load()), "tool": _ask(device)}


def _ask(device: Device) -> dict[str, Any]:
    """The vendor's tool's output. Only NVIDIA's has a stable format, and is compared."""
    command = next((each for each in _tools(device) if shutil.which(each[0])), None)
    if command is None:
        return {}
    try:
        done = subprocess.run(command, capture_output=True, errors="replace", timeout=5)
    except subprocess.TimeoutExpired:
        return {"command": " ".join(command), "output": "no answer in 5 s"}
    answer: dict[str, Any] = {"command": " ".join(command), "output": done.stdout + done.stderr}
    if device.vendor == NVIDIA and done.returncode == 0:
        answer["figures"] = nvidia_figures(done.stdout)
    return answer


def _tools(device: Device) -> list[list[str]]:
    address = next(iter(addresses_of(device)), "0")
    if device.vendor == NVIDIA:
        query = [f"--query-gpu={NVIDIA_QUERY}", "--format=csv,noheader,nounits"]
        return [["nvidia-smi", f"--id={address}", *query]]
    if device.vendor == AMD:
        shown = ["--showuse", "--showmemuse", "--showtemp", "--showpower", "--showclocks"]
        return [["amd-smi", "metric", "--gpu", address], ["rocm-smi", *shown]]
    if device.vendor == APPLE and os.geteuid() == 0:
        return [["powermetrics", "--samplers", "gpu_power", "-n", "1", "-i", "500"]]
    if device.vendor == APPLE:
        return [["ioreg", "-r", "-d", "1", "-c", "IOAccelerator"]]
    return []


def nvidia_figures(line: str) -> dict[str, float]:
    """In the probe's names and units. What the tool calls N/A is left out."""
    cells = zip(NVIDIA_QUERY.split(","), map(str.strip, line.split(",")), strict=False)
    known = {name: float(cell) for name, cell in cells if cell.replace(".", "", 1).isdecimal()}
    names = {"temperature.gpu": "temperature_c", "power.draw": "power_w", "clocks.sm": "clock_mhz"}
    figures = {ours: known[theirs] for theirs, ours in names.items() if theirs in known}
    if "utilization.gpu" in known:
        figures["busy"] = known["utilization.gpu"] / 100
    if known.get("memory.total") and "memory.used" in known:
        figures["memory"] = known["memory.used"] / known["memory.total"]
    return figures
