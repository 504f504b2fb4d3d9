"""`@tuner.autotune` and `fleet capture`, in programs of their own, on numpy kernels."""

import csv
import signal
import sys
from contextlib import closing
from textwrap import dedent

import numpy as np
import pytest

import tuner
from tests.support import edit, wait_for
from tuner.backends.devices import device_for_task
from tuner.isolate.child import never
from tuner.measure.toolkit import Toolkits
from tuner.task.file import load_task

# Only PASSES=1 is quick. The program is a script with no guard, as many are.
PROGRAM = """
import os, sys, time
import numpy as np
import tuner

TWO = 2

@tuner.autotune(
    configs=[{"PASSES": n} for n in (60, 0, 1, 30, -1)],
    key=["n"],
    timing=["isolated", "warm", "admit"],
)
def scale(y, x, n, PASSES):
    if PASSES < 0:
        os.abort()
    for _ in range(PASSES):
        np.multiply(x, TWO, out=y)

print("started")
for n in map(int, sys.argv[1:]):
    x, y = np.linspace(0.5, 1, n), np.empty(n)
    scale(y, x, n)
    assert (y == 2 * x).all()
    print(n, scale.best_config["PASSES"], flush=True)
"""


@pytest.fixture
def program(tmp_path, fleet, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (file := tmp_path / "serve.py").write_text(PROGRAM)

    def run(*sizes, text=None, **environment):
        if text:
            file.write_text(dedent(text))
        return fleet.process(file, *sizes, command=[sys.executable], **environment)

    run.file, run.command = file, [sys.executable, file]
    return run


def picks(done):
    return [int(line.split()[1]) for line in done.stdout.splitlines()[1:]]


@pytest.mark.slow
def test_a_miss_is_tuned_in_a_worker_and_the_next_run_only_looks_it_up(fleet, program):
    first = program(5000, 5000, 6000)
    assert (picks(first), first.stdout.count("started")) == ([1, 1, 1], 1)
    assert first.stderr.count("2 of 5 configs failed") == 2
    statuses = {t["config"]["PASSES"]: t["status"] for t in fleet.json("trials")}
    assert statuses == {60: "ok", 0: "wrong", 1: "ok", 30: "ok", -1: "crash"}
    assert [winner["shape"] for winner in fleet.json("winners")] == [{"n": 5000}, {"n": 6000}]
    edit(program.file, 'print("started")', 'print("begun")')
    again = program(6000, 5000)
    assert (picks(again), again.stderr) == ([1, 1], "")


@pytest.mark.slow
def test_a_ban_an_edit_or_a_shorter_list_withdraws_the_winner(fleet, program):
    assert picks(program(5000)) == [1]
    for old, new in ("0, 1, 30", "0, 30"), ("TWO = 2", "TWO = 2.0"):
        assert picks(program(5000, text=PROGRAM.replace(old, new), FLEET_ON_MISS="default")) == [60]
    assert picks(program(5000, text=PROGRAM, FLEET_ON_MISS="default")) == [1]
    (task,) = fleet.json("tasks")
    fleet("bans", "add", "PASSES == 1", "--task", task["task"], "--reason", "test")
    assert picks(program(5000, FLEET_ON_MISS="default")) == [60]


@pytest.mark.slow
def test_capture_submit_and_the_next_run_uses_the_winners(fleet, program, server, monkeypatch):
    monkeypatch.setenv("FLEET_URL", server.url)
    assert picks_of_capture(fleet, program, 5000, 6000, 5000) == [60] * 3
    rows = list(csv.DictReader(program.file.with_name("captured").joinpath("workload.csv").open()))
    assert [(row["n"], row["calls"]) for row in rows] == [("5000", "2"), ("6000", "1")]
    fleet("submit", "captured")
    program.file.rename(moved := program.file.with_suffix(".txt"))
    fleet("agent", "--box", "far", "--device", "cpu", "--until-idle", FLEET_HOME="far")
    moved.rename(program.file)
    done = program(5000, 6000)
    assert (picks(done), done.stderr) == ([1, 1], "")
    server.signal(signal.SIGSTOP)  # It takes connections, and never answers.
    assert picks(program(5000)) == [1]
    server.kill()
    away = program(5000, 7000)
    assert (picks(away), "the field is away" in away.stderr) == ([1, 60], True)


def picks_of_capture(fleet, program, *sizes):
    lines = fleet.process("capture", "--", *program.command, *sizes).stdout.splitlines()
    return [int(line.split()[1]) for line in lines[1 : 1 + len(sizes)]]


@pytest.mark.slow
def test_tuning_a_new_key_leaves_a_submitted_workload_to_go_on(fleet, program):
    picks_of_capture(fleet, program, 5000, 6000)
    version = fleet.json("submit", "captured")["version"]
    assert picks(program(7000)) == picks(program(7000, FLEET_ON_MISS="default")) == [1]
    (task,) = fleet.json("tasks")
    assert (task["version"], len(task["shapes"])) == (version, 2)


@pytest.mark.slow
def test_with_a_dispatch_a_new_key_needs_no_tuning(fleet, program):
    picks_of_capture(fleet, program, 5000, 9000)
    fleet("tune", "captured", "--device", "cpu")
    fleet("dispatch", "captured", "--to", "rule.json")
    stored = program(7000)
    assert (picks(stored), stored.stderr) == ([1], "")
    given = program(7000, 10**5, 10**5 + 1, FLEET_HOME="empty", FLEET_DISPATCH="rule.json")
    assert (picks(given), given.stderr.count("far outside")) == ([1, 1, 1], 1)
    assert "tuning" not in given.stderr
    text = PROGRAM.replace('key=["n"],', 'key=["n"], dispatch="rule.json", on_miss="default",')
    assert picks(program(7000, text=text, FLEET_HOME="empty")) == [1]
    assert picks(program(7000, text=text.replace("0, 1, 30", "0, 30"), FLEET_HOME="empty")) == [60]
    edited = program(7000, text=text.replace("TWO = 2", "TWO = 2.0"))
    assert (picks(edited), "code has changed" in edited.stderr) == ([60], True)
    lost = program(7000, text=PROGRAM, FLEET_DISPATCH="lost.json")
    assert (picks(lost), "lost.json: cannot be read" in lost.stderr) == ([60], True)
    assert "Fleet is tuning" in program(10**5).stderr
    assert picks(program(7000, FLEET_ON_MISS="default")) == [1]
    fleet("bans", "add", "PASSES == 1", "--task", fleet.json("tasks")[0]["task"], "--reason", "x")
    assert picks(program(7000, FLEET_ON_MISS="default")) == [60]


@pytest.mark.slow
def test_the_calls_of_a_killed_server_and_of_its_children_are_counted(fleet, program):
    more = """
if os.fork() == 0:
    scale(y, x, n)
    os._exit(0)
os.wait()
open("ready", "w")
time.sleep(1000)
"""
    program.file.write_text(PROGRAM + more)
    capture = fleet.start("capture", "--json", "--", *program.command, 50, 50)
    wait_for(program.file.with_name("ready").exists)
    capture.terminate()
    assert '"calls": 3' in fleet.finish(capture).stdout


@pytest.mark.slow
def test_what_programs_record_by_themselves_is_captured_later(fleet, program):
    assert picks(program(50, FLEET_ON_MISS="record")) == picks(program(50, FLEET_ON_MISS="record"))
    assert [(t["shapes"], t["calls"]) for t in fleet.json("capture")["tasks"]] == [(1, 2)]
    assert fleet.json("check", "captured")[0]["status"] == "ok"
    assert "no call at n=51" in fleet("check", "captured", "--shape", "n=51", status=2).stderr


@pytest.mark.slow
def test_a_shape_is_measured_without_the_files_of_other_calls(fleet, program):
    picks_of_capture(fleet, program, 50, 60)
    (file,) = program.file.with_name("captured").rglob("task.toml")
    device = device_for_task((task := load_task(file)).needs, "cpu", "")
    with closing(Toolkits(None)) as toolkits:
        toolkit = toolkits.take(task, {"n": 50}, device, never)
        written = {path.name for path in toolkit.folder.rglob("n=*")}
        toolkit.release()
    assert written == {"n=50.json", "n=50.py"}


@pytest.mark.slow
def test_capture_says_why_it_wrote_nothing_and_overwrites_nothing(fleet, program):
    assert "No kernel with" in fleet.process("capture", "--", "true", status=1).stderr
    assert "cannot be run" in fleet.process("capture", "--", "no-such-program", status=2).stderr
    program.file.write_text(f"{PROGRAM}sys.exit(5)")
    failed = fleet.process("capture", "--", *program.command, 50, status=1)
    assert "ended with status 5" in failed.stderr
    refused = fleet.process("capture", "--", *program.command, status=2)
    assert ("is there already" in refused.stderr, refused.stdout) == (True, "")


@pytest.mark.slow
def test_layouts_indices_and_results_reach_the_worker_and_the_caller_sees_one_call(fleet, program):
    text = """
    import numpy as np, tuner

    @tuner.autotune(knobs={"MODE": range(5)}, rules=["MODE != 4"], key=["x"], timing="admit")
    def gather(total, again, x, index, MODE, scale=1.0):
        assert again is total and x.strides == (8, 48) and np.shares_memory(total, x) is False
        assert sorted(index) == [0, 1, 2] and scale == 0.5
        total += x[index].sum(axis=0) * scale
        return (x * (2 + (MODE == 1))).astype("f4" if MODE == 2 else "f8"), {"count": 3}

    x, total = np.random.default_rng(0).normal(size=(4, 6))[:, :3].T, np.ones(4)
    twice, more = gather(total, total, x, np.array([2, 0, 1]), scale=0.5)
    assert np.allclose(total, 1 + x.sum(axis=0) / 2) and (twice == 2 * x).all()
    """
    assert "untuned" not in program(text=text).stderr
    trials = sorted(fleet.json("trials"), key=lambda trial: trial["config"]["MODE"])
    assert [trial["status"] for trial in trials] == ["ok", "wrong", "wrong", "ok"]
    assert "the result[0] is float32" in trials[2]["detail"]


@pytest.mark.slow
def test_a_reference_refutes_a_wrong_first_config(fleet, program):
    text = PROGRAM.replace("(60, 0, 1, 30, -1)", "(0, 1)")
    text = text.replace('key=["n"],', 'key=["n"], reference=lambda x: {"y": x + x},')
    assert picks(program(500, text=text)) == [1]
    assert fleet.json("winners")[0]["oracle"] == "reference"
    lacking = text.replace('{"y": x + x}', "None").replace("(0, 1)", "(1, 2)")
    assert "the reference gives no values for it" in program(500, text=lacking).stderr


@pytest.mark.slow
def test_pruning_and_buckets_decide_what_is_tried(fleet, program):
    options = """buckets={"n": "pow2"}, prune_configs_by={
        "early_config_prune": lambda configs, named: [*configs[:1], {"PASSES": 2}, *configs[2:4]],
        "perf_model": lambda PASSES, n, **others: -PASSES if n < 8000 else PASSES, "top_k": 2},"""
    done = program(5000, 7000, 8100, text=PROGRAM.replace('key=["n"],', f'key=["n"], {options}'))
    assert {(t["shape"]["n"], t["config"]["PASSES"]) for t in fleet.json("trials")} == {
        (8192, 60),
        (8192, 30),
    }
    first, second, third = picks(done)
    assert (second, third) == (first, 1)


@pytest.mark.slow
def test_a_kernel_that_cannot_be_sent_to_a_worker_still_runs(program):
    text = PROGRAM.replace("TWO = 2", "class Two:\n    pass\nTWO = Two()\nTWO.value = 2")
    done = program(50, 60, text=text.replace("x, TWO,", "x, TWO.value,"))
    assert (picks(done), done.stderr.count("TWO is a Two")) == ([60, 60], 1)


@pytest.mark.slow
def test_a_warm_up_that_proves_nothing_is_refused(program):
    text = PROGRAM.replace("np.linspace(0.5, 1, n)", "np.zeros(n)")
    done = program(
        50, text=text.replace('key=["n"],', 'key=["n"], save=["x"], roles={"y": "out"},')
    )
    assert "the check cannot fail" in done.stderr


def kernel(y, n, BLOCK=1):
    return BLOCK


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": ["m"]}, "key: unknown argument 'm'"),
        ({"key": "n"}, "key: should be a list"),
        ({"reset_to_zero": ["z"]}, "reset_to_zero: unknown argument 'z'"),
        ({"configs": [{"BLOCK": 1}]}, "either configs or knobs"),
        ({"knobs": {"BLOK": [1]}}, "Did you mean 'BLOCK'"),
        ({"on_miss": "recrod"}, "Did you mean 'record'"),
        ({"buckets": {"n": "pow2"}}, "'n' is not in key"),
        ({"key": ["n"], "buckets": {"n": "pow3"}}, "should be"),
        ({"tolerance": -1}, "tolerance"),
        ({"budget": 0}, "budget"),
        ({"roles": {"y": "output"}}, "roles"),
    ],
)
def test_a_bad_argument_is_refused_at_once(options, message):
    with pytest.raises(tuner.InputError, match=message):
        tuner.autotune(**{"knobs": {"BLOCK": [1, 2]}} | options)(kernel)


def test_a_call_may_give_the_knobs_and_a_rule_may_not_name_a_bucket():
    assert tuner.autotune(knobs={"BLOCK": [1, 2]})(kernel)(None, 5, BLOCK=9) == 9
    options = {"key": ["n"], "buckets": {"n": "pow2"}, "rules": ["n % BLOCK == 0"]}
    with pytest.raises(tuner.InputError, match="a rule names n"):
        tuner.autotune(knobs={"BLOCK": [1, 2]}, **options)(kernel)(None, 5)


def rows(x, out, STEP):
    for at in range(0, len(x), STEP):
        out[at : at + STEP] = (
            x[at : at + min(STEP, 8)].sum(axis=1).mean()
            if STEP > 8
            else x[at : at + STEP].sum(axis=1)
        )
    return out.max()


@pytest.mark.slow
@pytest.mark.parametrize("has_expected", [True, False])
def test_tune_takes_a_function(has_expected):
    x, out = np.random.default_rng(0).random((30, 64)).T, np.zeros(64)
    expected = (
        (lambda x: {"out": x.sum(axis=1), "result": x.sum(axis=1).max()}) if has_expected else None
    )
    options = {"expected": expected, "timing": ["isolated", "warm", "admit"], "quiet": True}
    best = tuner.tune(rows, [x, out], {"STEP": [1, 8, 16]}, **options)
    assert [trial.status for trial in best.trials if trial.config["STEP"] == 16] == ["wrong"]
    assert (best.oracle, out.any()) == ("reference" if has_expected else "baseline", False)
    assert tuner.tune(rows, [x, out], {"STEP": [1, 8, 16]}, **options).new_trials == 0


@pytest.mark.slow
def test_a_config_that_is_wrong_for_this_program_never_wins(fleet, program):
    text = """
    import time, types
    import numpy as np, tuner

    def tuned(configs, **options):
        return tuner.autotune(configs, ["x"], timing=["isolated", "warm", "admit"], **options)

    @tuned([{"SAFE": 1}, {"SAFE": 0}])
    def overflows(x, SAFE):
        time.sleep(0.002 * SAFE)
        weights = np.exp(x - SAFE * x.max())
        return weights / weights.sum()

    @tuned([{"STEP": 1}, {"STEP": 2}])
    def in_an_object(x, STEP):
        time.sleep(0.002 * (STEP == 1))
        return 2 * x, types.SimpleNamespace(total=x[::STEP].sum())

    @tuned([{"how": "slow"}, {"how": "default"}])
    def named_default(x, *more, how="fast"):
        time.sleep(0.002 * (how == "slow"))
        return (3 if how == "default" else 2) * x + more[0]

    x = 60 * np.random.default_rng(0).standard_normal(999, "f")
    overflows(x), in_an_object(x), named_default(x, x)
    print(overflows.best_config, in_an_object.best_config, named_default.best_config)
    """
    done = program(text=text)
    assert done.stdout == "{'SAFE': 1} {'STEP': 1} {'how': 'slow'}\n"
    assert done.stderr.count("1 of 2 configs failed") == 3


@pytest.mark.slow
def test_new_checks_withdraw_a_winner_that_they_reject(program):
    text = """
    import time
    import numpy as np, tuner

    @tuner.autotune([{"QUICK": 0}, {"QUICK": 1}], ["x"], timing=["isolated", "admit"], OPTIONS)
    def double(x, QUICK):
        time.sleep(0.002 * (1 - QUICK))
        return (2 + (QUICK and x[5] == 1.25)) * x

    x = np.linspace(1, 2, 21)
    double(x)
    print(double.best_config["QUICK"])
    """
    options = ["", "save=['x']", "", "reference=lambda x: 5 * x"]
    picked = [program(text=text.replace("OPTIONS", each)).stdout for each in options]
    assert picked == ["1\n", "0\n", "1\n", "0\n"]


def test_assigning_configs_replaces_them():
    @tuner.autotune([{"K": 1}, {"K": 2}], ["options"], on_miss="default")
    def pick(options, K):
        return K

    assert pick({"a": [1]}) == 1
    pick.configs = [{"K": 2}]
    assert (pick({"a": [1]}), pick.base_fn(None, 3)) == (2, 3)


@pytest.mark.slow
def test_an_output_that_holds_its_answer_is_still_checked(fleet):
    def twice(y, x, WRITES):
        if WRITES:
            y[:] = 2 * x

    x, knobs = np.linspace(0.1, 1, 50), {"WRITES": [1, 0]}
    best = tuner.tune(twice, [2 * x, x], knobs, expected={"y": 2 * x}, timing="admit")
    assert [trial.status for trial in best.trials] == ["ok", "wrong"]
