"""Commands on large input say what they do, stop when told to, and keep to their limits."""

import json
import os
import pty
import re
import signal
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import pytest

from benchmarks.waits import write_bans, write_task
from fleet.control.reader import FieldReader
from fleet.control.tasks import task_at
from fleet.field import open_field
from tests import support
from tests.support import COMMAND, wait_for

CASES = Path(__file__).parents[2] / "tasks" / "cases"
MENU, LONG = "[1, 2, 4, 8]", "{ min = 1, max = 1000000000 }"
# No square is 3 more than a multiple of 4, and no bounds show it.
NEVER = ["K0 ** 2 % 4 == 3"]
SEEKING = "Looking for a config that meets the rules"


@pytest.fixture
def task(tmp_path):
    def write(knobs, rules=(), shapes=0):
        sizes = ", ".join(f"{{ N = {1 + at} }}" for at in range(shapes))
        write_task(tmp_path / "t", knobs, rules, f"shapes = [{sizes}]" if shapes else "")
        return tmp_path / "t"

    return write


def test_powers_of_two_in_long_ranges_are_tuned(fleet):
    report = fleet.json("tune", CASES / "sparse-range", "--budget", 5)
    config = report["winners"][0]["config"]
    assert (report["new_trials"], config["K0"], config["K1"]) == (5, 1, 4096)


def test_the_bans_that_leave_nothing_are_named(fleet):
    fleet("submit", CASES / "all-banned")
    add = "bans", "add", "--task", "all_banned", "--reason", "slow"
    ids = [fleet.json(*add, rule)[0]["id"] for rule in ("V < 3", "V == 3", "V > 7")]
    for more in [], ["--no-search"]:
        errors = fleet("tune", CASES / "all-banned", *more, status=1).stderr
        assert f"banned, by 'V < 3' (ban {ids[0]}) and 'V == 3' (ban {ids[1]}). Lift" in errors


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_search_for_a_legal_config(fleet, task, number):
    folder = task([LONG], NEVER)
    process = fleet.start("tune", folder, "--time", "1h", FLEET_PROGRESS=0.05)
    wait_for(lambda: f"Tuning; {SEEKING}" in process.log.read_text())
    process.send_signal(number)
    assert "in a row" not in fleet.finish(process, 130).stderr  # That would be the search's end.


def test_the_time_limit_ends_the_search_for_a_legal_config(fleet, task):
    done = fleet("tune", task([LONG], NEVER), "--time", "0.1s", status=1)
    assert "out of time" in done.stdout and "was looking for configs" in done.stderr


def test_the_time_limit_ends_a_workload_without_opening_every_shape(fleet, task):
    fleet("tune", task([MENU], shapes=300), "--time", "0.5s", status=1)
    with closing(open_field(None)) as field:
        searches = FieldReader(field).searches()
    assert [each.ending for each in searches] == ["out of time"] * 300
    assert sum(bool(each.toolchain) for each in searches) < 30  # Only opening one finds that.
    assert fleet.json("tasks")[0]["state"] == "done"
    assert "/1,200 trials" in fleet("status").stdout  # Each has 4 configs, opened or not.


def test_a_run_that_is_out_of_time_keeps_the_winners_of_the_last(fleet, task, monkeypatch):
    folder = task([MENU], shapes=3)
    before = fleet.json("tune", folder, "--budget", 1)["winners"]
    monkeypatch.setattr("fleet.agent.workload.MAX_SHAPES_IN_GRACE", 0)
    again = fleet.json("tune", folder, "--time", "0.001s")
    assert (again["winners"], again["new_trials"], len(before)) == (before, 0, 3)
    assert [each["tried"] for each in again["searches"]] == [1] * 3


def test_progress_is_logged_and_changes_no_result(fleet, task):
    words = "check", task([MENU] * 2, ["K0 <= N"], shapes=500), "--tree", "--json"
    quiet, told = fleet(*words), fleet(*words, FLEET_PROGRESS=0.001, FLEET_LOG="json")
    assert (told.stdout, quiet.stderr) == (quiet.stdout, "")
    messages = [json.loads(line)["message"] for line in told.stderr.splitlines()]
    assert any(re.fullmatch(r"[A-Za-z ]+: \d+ of 500 \(\d+s\)", each) for each in messages)
    assert "'soon' should be" in fleet("status", FLEET_PROGRESS="soon", status=2).stderr


def test_on_a_terminal_progress_is_one_line_that_is_erased(task):
    ours, theirs = pty.openpty()
    command, shown = [*COMMAND, "check", task([LONG], NEVER)], b""
    env = os.environ | {"FLEET_PROGRESS": "0.05"}
    with subprocess.Popen(command, stderr=theirs, env=env) as process:
        os.close(theirs)
        while shown.count(SEEKING.encode()) < 2:
            shown += os.read(ours, 4096)
        process.send_signal(signal.SIGINT)
        with suppress(OSError):
            while data := os.read(ours, 4096):
                shown += data
    os.close(ours)
    assert (process.returncode, b"\n" in shown, shown[-4:]) == (130, False, b"\r\x1b[K")


def test_a_job_in_the_background_erases_nothing(task):
    ours, theirs = pty.openpty()
    # The shell takes the terminal by opening it, and stays in the foreground until a line comes.
    script = 'exec <>"$0" >&0 2>&0; set -m; "$@" & read line; kill $!; wait'
    command = ["bash", "-c", script, os.ttyname(theirs), *COMMAND, "check", task([LONG], NEVER)]
    shown, env = b"", os.environ | {"FLEET_PROGRESS": "0.05"}
    with subprocess.Popen(command, env=env, start_new_session=True):
        while shown.count(SEEKING.encode()) < 2:
            shown += os.read(ours, 4096)
        os.write(ours, b"\n")
    os.close(ours)
    os.close(theirs)
    assert b"\x1b[K" not in shown


def test_many_bans_are_each_counted_and_stored_once(fleet, task, tmp_path):
    fleet("submit", task([str([*range(6)])] * 3, ["K2 < 5"]))
    rules = [f"K0 == {a} and K1 <= {b}" for a in range(6) for b in range(6)]
    write_bans(file := tmp_path / "bans.toml", "t", [*rules, "K0==0 and K1<=0"])
    previews = fleet.json("bans", "apply", file, "--dry-run")
    counts = [(each["closes"][0]["closed"], each["closes"][0]["total"]) for each in previews]
    assert counts == [(5 * (1 + at % 6), 180) for at in range(37)]
    fleet("bans", "apply", file)
    assert len(fleet.json("bans")) == 36


def test_a_ban_on_many_shapes_is_counted_at_each_and_told_in_all(fleet, task):
    fleet("submit", task([MENU] * 2, ["K0 <= N"], shapes=12))
    words = "bans", "add", "K0 > 1 or N == 1", "--task", "t", "--reason", "slow", "--dry-run"
    counts = [(each["closed"], each["total"]) for each in fleet.json(*words)[0]["closes"]]
    assert counts == [(4, 4), *[(4, 8)] * 2, *[(8, 12)] * 4, *[(12, 16)] * 5]
    told = fleet(*words).stderr
    assert "closes 104 of 148 configs of t on every device, over 12 shapes" in told
    assert "nothing to tune at 1 shape" in told


@pytest.mark.parametrize(
    "words",
    [
        ["bans", "apply"],
        ["submit"],
        ["init"],
        ["join", "unix:///nowhere", "--password-file"],
        ["submit", "gemm", "--workload"],
        ["import"],
    ],
)
def test_a_huge_file_is_refused_with_the_limit(fleet, tmp_path, words):
    with (huge := tmp_path / "huge.c").open("wb") as file:
        file.truncate(5 * 10**9)
    assert re.search(r"over \d+ [MG]iB", fleet(*words, huge, status=2).stderr)


def test_a_file_without_an_end_is_refused(fleet):
    assert "is over 16 MiB" in fleet("bans", "apply", "/dev/zero", status=2).stderr


def test_too_many_knobs_are_refused(fleet, task):
    errors = fleet("check", task(["[1, 2]"] * 1200), status=2).stderr
    assert "knobs: there are 1,200, and the limit is 1,000" in errors


@pytest.mark.slow
def test_the_most_knobs_allowed_are_tuned_and_counted(fleet, task):
    folder = task(["[1, 2]"] * 1000, ["K0 + K1 < 4"])
    assert fleet.json("tune", folder, "--budget", 3)["new_trials"] == 3
    assert fleet.json("check", folder, "--tree")[0]["open"] == 3 * 2**998


def test_shapes_get_less_time_only_after_one_was_too_large_to_count(fleet, task, monkeypatch):
    monkeypatch.setattr("tuner.space.tree.COUNTING_S", 1e9)
    monkeypatch.setattr("tuner.space.tree.MAX_STEPS", 100)
    monkeypatch.setattr("fleet.api.check.LATER_TREE_SHARE", -1)
    folder = task([LONG], ["K0 ** 2 % 7 == 1 if N == 3 else K0 <= N"], shapes=4)
    trees = fleet.json("check", folder, "--tree")
    assert [bool(each["uncounted"]) for each in trees] == [False, False, True, True]


def test_a_deep_tree_stops_at_a_whole_level(fleet, task, monkeypatch):
    monkeypatch.setattr("fleet.results.trees.MAX_BRANCHES", 100)
    done = fleet("check", task([MENU] * 30), "--tree", "--depth", 100)
    assert "stops at 3 levels" in done.stderr
    assert [done.stdout.count(f"K{at}=") for at in range(4)] == [4, 16, 64, 0]


def test_a_task_without_shapes_is_not_said_to_be_at_one(fleet, task):
    folder = task([MENU], ["K0 > 1"])
    file = folder / "task.toml"
    file.write_text("baseline = { K0 = 1 }\n" + (text := file.read_text()))
    assert "breaks the rule 'K0 > 1'. Pick" in fleet("check", folder, status=2).stderr
    file.write_text(text.replace("K0 > 1", "K0 > 8"))
    assert "no config meets them all. Loosen" in fleet("check", folder, status=2).stderr


def test_what_is_nested_too_deeply_is_refused(fleet, tmp_path):
    types = "".join(f'T{at} = [{{ name = "a", type = "T{at + 1}" }}]\n' for at in range(600))
    types += 'T600 = [{ name = "a", type = "int32" }]'
    reference = "def ref(x):\n    return " + "+".join("x" * 50_000)
    for keys in {"tables": f"[types]\n{types}"}, {"reference": reference}:
        folder = support.write_task(tmp_path / "t", **keys)
        assert "nested too deeply" in fleet("check", folder, status=2).stderr


def test_verify_reads_a_task_once_for_all_its_shapes(fleet, task, monkeypatch):
    fleet("tune", task([MENU], shapes=3), "--budget", 1)
    read = []

    def counted(*args):
        read.append(args)
        return task_at(*args)

    monkeypatch.setattr("fleet.api.verify.task_at", counted)
    assert [each["state"] for each in fleet.json("verify")] == ["holds"] * 3
    assert len(read) == 1
