"""A third party's backend, installed with pip and used through the command line."""

import shutil
import subprocess
import sys

import pytest

from tests.support import QUICK_FLAGS, ROOT, edit, write_task

EXAMPLE = ROOT / "examples" / "sqlite-backend"
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
    ]
    subprocess.run([*pip, "--target", folder, EXAMPLE], check=True)
    return folder


def test_it_tunes_and_a_machine_without_it_still_lists_the_results(site, fleet, tmp_path):
    task = shutil.copytree(EXAMPLE / "task", tmp_path / "task")
    edit(task / "task.toml", '"customer, price"]', '"nothing"]')
    edit(task / "task.toml", "[1024, 8192]", "[1024]")
    assert "unknown backend 'sqlite'" in fleet("tune", task, status=2).stderr

    def run(*words, status=0):
        return fleet.process(*words, status=status, PYTHONPATH=site)

    run("tune", task, *QUICK_FLAGS)
    (winner,) = fleet.json("winners")
    assert (winner["config"]["INDEXED"], winner["verdict"]) == ("customer", "faster")
    assert sorted(t["status"] for t in fleet.json("trials")) == ["build-error", "ok", "ok"]
    assert "it has kernels for sqlite" in fleet("agent", "--box", "b", "--until-idle").stderr

    edit(task / "task.toml", "1400", "1")
    assert "the query gives 1400, not 1" in run("check", task, status=1).stdout
    edit(task / "task.toml", "query =", "querry =")
    assert "'querry'. Did you mean 'query'?" in run("check", task, status=2).stderr


def test_a_backend_with_a_runtime_gets_fleet_s_check_and_a_broken_one_is_left_out(fleet, tmp_path):
    (info := tmp_path / "site" / "other-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: other\nVersion: 1\n")
    points = "other = tuner.backends.c:BACKEND\nbroken = no_such_module:X\ncuda = os:sep\n"
    (info / "entry_points.txt").write_text(f"[fleet.backends]\n{points}")
    task = write_task(tmp_path / "task", "for (int i = 0; i < n; i++) y[i] = (2 + MODE) * x[i];")
    edit(task / "task.toml", "kernel.c", "kernel.other")
    said = fleet.process("tune", task, PYTHONPATH=info.parent).stderr
    assert "Ignoring the backend 'broken'" in said
    assert "Ignoring the backend 'cuda' from os:sep: its name is taken" in said
    found = [(trial["backend"], trial["status"]) for trial in fleet.json("trials")]
    assert sorted(found) == [("other", "ok"), ("other", "wrong"), ("other", "wrong")]
