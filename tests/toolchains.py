"""Fixtures for the GPU backends: on software and stand-ins, or with --gpu on real GPUs."""

import shutil
from functools import cache

import pytest

from tests import standin
from tuner.backends import PORTABLE
from tuner.backends.survey import lacking_module, survey
from tuner.backends.targets import target_device
from tuner.core.errors import InputError
from tuner.measure.workspace import Workspace
from tuner.task.file import load_task

_surveyed = cache(lambda backend: survey([backend])[0])


@pytest.fixture(scope="session")
def lacks(pytestconfig):
    def skip(what):
        reason = f"{what}. `make setup-gpu` installs it."
        (pytest.fail if pytestconfig.getoption("--all-toolchains") else pytest.skip)(reason)

    return skip


@pytest.fixture(scope="session")
def needs_compiler(lacks, tmp_path_factory):
    """Of cuda or hip."""

    @cache
    def trouble(backend):
        try:
            task, device = (
                load_task("gemm"),
                target_device({"cuda": "sm_90", "hip": "gfx1151"}[backend]),
            )
            Workspace(task, task.spec.shapes[0], device, tmp_path_factory.mktemp(backend)).close()
        except InputError as error:
            return f"no {backend} compiler: {str(error).partition('. ')[0]}"
        return None

    return lambda backend: trouble(backend) and lacks(trouble(backend))


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    return cache(lambda backend: standin.install(tmp_path_factory.mktemp(backend), backend))


@pytest.fixture
def selector_for(pytestconfig, monkeypatch, lacks, needs_compiler, stand_in):
    """Makes a device of the backend available, also to commands, and gives its `--device`."""

    def select(backend):
        monkeypatch.setenv("FLEET_BACKENDS", f"c,command,{backend}")
        if pytestconfig.getoption("--gpu"):
            found = _surveyed(backend) if backend not in ("c", "command") else None
            real = [each for each in (found.devices if found else []) if not each.on_host]
            return real[0].selector if real else pytest.skip(f"no GPU is here for {backend}")
        if backend in ("c", "command"):
            return "cpu"
        if lacking := lacking_module(backend):
            lacks(lacking.problem)
        if backend in PORTABLE:
            software = [each for each in _surveyed(backend).devices if each.on_host]
            return software[0].selector if software else lacks(f"no software device for {backend}")
        needs_compiler(backend)
        if not shutil.which("g++"):
            lacks("no g++, which builds the stand-in drivers")
        for name, value in stand_in(backend).items():
            monkeypatch.setenv(name, value)
        return f"{backend}:1"

    return select
