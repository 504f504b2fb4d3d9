"""The vendors' limits on a work-group, played by PoCL with their answers patched in."""

import shutil
from dataclasses import replace

import pytest

from tests.support import CONTRACT, edit
from tuner.backends.gpu.statistics import most_threads
from tuner.core.backends import backends
from tuner.isolate.child import never

# Both say 256 for a kernel. AMD says more once an attribute has asked for it.
VENDOR = """
import re
import pyopencl as cl
from tuner.backends.opencl.compiler import OpenClCompiler
cl.Device.extensions = {extension!r}
cl.Device.max_work_group_size = {device_limit}
cl.Device.max_work_item_sizes = [1024] * 3
real, build, texts = cl.Kernel.get_work_group_info, OpenClCompiler._compile, []
def info(kernel, name, device):
    if name != cl.kernel_work_group_info.WORK_GROUP_SIZE:
        return real(kernel, name, device)
    asked = re.search(rf"_group_size.1, (\\d+)\\)+ void {{kernel.function_name}}", texts[-1])
    return int(asked[1]) if asked else 256
cl.Kernel.get_work_group_info = info
OpenClCompiler._compile = lambda self, text: texts.append(text) or build(self, text)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("extension", "device_limit", "status"),
    [
        ("cl_amd_device_attribute_query", 256, "ok"),
        ("cl_nv_device_attribute_query", 1024, "ok"),
        ("cl_of_another_vendor", 1024, "static-reject"),
    ],
)
def test_blocks_of_over_256_threads(
    extension, device_limit, status, selector_for, open_ladder, tmp_path, monkeypatch
):
    selector, folder = selector_for("opencl"), shutil.copytree(CONTRACT, tmp_path / "task")
    edit(folder / "task.toml", "[32, 64, 65536]", "[64, 1024, 2048]")
    (tmp_path / "vendor.py").write_text(
        VENDOR.format(extension=extension, device_limit=device_limit)
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    patched = replace(backends()["opencl"], compiler="vendor:OpenClCompiler")
    monkeypatch.setitem(backends(), "opencl", patched)
    ladder, config = open_ladder(folder, selector), {"MODE": 0, "SHARED": 2048, "TURNS": 1}
    trials = [ladder.evaluate(config | {"BLOCK": block}, None, never) for block in (1024, 2048)]
    assert [trial.status for trial in trials] == [status, "static-reject"]


@pytest.mark.parametrize(("registers", "threads"), [(64, 1024), (65, 896), (128, 512), (255, 256)])
def test_registers_limit_a_block_on_nvidia(registers, threads):
    assert most_threads(registers) == threads
