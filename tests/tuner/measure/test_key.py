"""A result's key changes with everything that could change the result, and with nothing else."""

from contextlib import closing
from dataclasses import replace

import pytest

from tests.support import edit, logging_cc, needs_two_cores, write_task
from tuner.measure.workspace import Workspace


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "system").mkdir()
    (tmp_path / "system" / "vendor.h").write_text('#if MODE == 1\n#include "deep.h"\n#endif\n')
    for name in "deep.h", "extra.c":
        (tmp_path / "system" / name).write_text("int one;")
    folder = write_task(
        tmp_path / "task",
        before='#include "own.h"\n#include <vendor.h>',
        top="tolerance = 1e-6\ncheck_shapes = [{ N = 7 }]\nbaseline = { MODE = 0 }",
        tables='[limits]\nrun = 5\n[kernel.cuda]\nsource = "k.cu"\ngrid = [1]\nblock = [1]',
        kernel=f'flags = ["-O2", "-I{tmp_path / "system"}", "{tmp_path / "system/extra.c"}"]',
        reference="from helper import TWO\ndef ref(x):\n    return {'y': TWO * x}\n",
    )
    for name, text in {"own.h": "int one;", "helper.py": "TWO = 2", "k.cu": "// one"}.items():
        (folder / name).write_text(text)
    return folder


def test_a_change_of_content_is_a_miss(folder, open_workspace):
    keys = [open_workspace(folder).key]
    for file, old, new in [
        ("k.c", "2 * x[i]", "x[i] + x[i]"),
        ("own.h", "one", "two"),
        ("../system/vendor.h", "1", "2"),
        ("../system/deep.h", "one", "two"),
        ("../system/extra.c", "one", "two"),
        ("ref.py", "TWO * x", "x * TWO"),
        ("helper.py", "2", "2.0"),
        ("task.toml", "-O2", "-O1"),
        ("task.toml", "1e-6", "1e-7"),
        ("task.toml", "N = 7", "N = 8"),
        ("task.toml", "N = 1000", "N = 1001"),
        ("task.toml", 'role = "in"', 'role = "in", range = [0, 1]'),
        ("task.toml", "isolated", "queued"),
        ("task.toml", "warm", "sustained"),
    ]:
        edit(folder / file, old, new)
        keys.append(open_workspace(folder).key)
        assert keys[-1] not in keys[:-1], (file, new)


def test_knobs_limits_baseline_and_other_backends_keep_the_key(folder, open_workspace):
    key = open_workspace(folder).key
    edit(folder / "task.toml", "[0, 1, 2]", "[0, 1, 2, 3]")
    edit(folder / "task.toml", "run = 5", "run = 50")
    edit(folder / "task.toml", "{ MODE = 0 }", "{ MODE = 1 }")
    edit(folder / "k.cu", "one", "two")
    assert open_workspace(folder.rename(folder.with_name("moved"))).key == key


def test_another_compiler_is_a_miss(folder, open_workspace, monkeypatch, tmp_path):
    key = open_workspace(folder).key
    script, _ = logging_cc(tmp_path, '[ "$1" = --version ] && echo "cc 99" && exit')
    monkeypatch.setenv("CC", str(script))
    assert open_workspace(folder).key != key


def test_another_device_is_a_miss(folder, open_workspace):
    workspace = open_workspace(folder)
    with closing(
        Workspace(workspace.task, workspace.shape, replace(workspace.device, name="another"), None)
    ) as other:
        assert other.key != workspace.key


def test_single_cores_are_twins_but_all_cores_are_another_device(folder, open_workspace):
    first, second = (open_workspace(folder, device).key for device in needs_two_cores())
    assert first == second != open_workspace(folder, "cpu").key


def test_openmps_settings_count_for_a_kernel_that_uses_it(tmp_path, open_workspace, monkeypatch):
    folders = [
        write_task(tmp_path / "plain"),
        write_task(tmp_path / "openmp", kernel='flags = ["-D_OPENMP"]'),
    ]
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    keys = [open_workspace(folder).key for folder in folders]
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert [open_workspace(f).key == key for f, key in zip(folders, keys, strict=True)] == [
        True,
        False,
    ]
