"""`tuner.tune`."""

import asyncio
import logging
import os
import resource
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import psutil
import pytest
from pydantic import Field

import tuner
from tests.support import BURN, HEADERS, QUICK, blocks_at, wait_for

SOURCE = f"""{HEADERS}{BURN}
void twice(float *y, const float *x, int n) {{
    if (MODE == 3) abort();
    burn(MODE == 0 ? 8 : MODE == 1 ? 0.5 : 0);
    for (int i = 0; i < n; i++) y[i] = (MODE == 2 ? 3 : 2) * x[i];
}}"""
X = np.arange(100, dtype=np.float32)
Y = np.zeros_like(X)


def tune(source=SOURCE, args=(Y, X, 100), knobs=None, **options):
    knobs = knobs or {"MODE": range(4)}
    return tuner.tune(source, args, knobs, **{"timing": QUICK.values()} | options)


def process_state():
    loggers = map(logging.getLogger, ["", "fleet", "tuner"])
    return {
        "threads": set(threading.enumerate()),
        "children": psutil.Process().children(recursive=True),
        "descriptors": psutil.Process().num_fds(),
        "environment": dict(os.environ),
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "loggers": [(list(each.handlers), each.level, each.propagate) for each in loggers],
    }


class Descending(tuner.Strategy):
    class Settings(tuner.Settings):
        first: int = Field(3, description="The first MODE to try.")

    def ask(self, region):
        configs = ({"MODE": mode} for mode in range(self.settings.first, -1, -1))
        return next((config for config in configs if config in region), None)


@pytest.mark.slow
def test_the_fastest_right_config_is_found_and_then_cached_for_the_command_line(fleet, capsys):
    before, seen = process_state(), []
    tuned = tune(expected={"y": 2 * X}, progress=lambda p: seen.append((p, threading.get_ident())))
    assert process_state() == before
    assert (tuned.flags, tuned.verdict, tuned.oracle) == (["-DMODE=1"], "faster", "reference")
    assert (tuned.shape, tuned.new_trials, Y.any()) == ({"n": 100}, 4, False)
    assert "1 rejected, wrong" in (err := capsys.readouterr().err)
    assert "twice n=100: 4/4 tried" in err
    statuses = {trial.config["MODE"]: trial.status for trial in tuned.trials}
    assert statuses == {0: "ok", 1: "ok", 2: "wrong", 3: "crash"}
    assert {thread for _, thread in seen} == {threading.get_ident()}
    assert list(dict.fromkeys(progress.tried for progress, _ in seen)) == [0, 1, 2, 3, 4]
    last = seen[-1][0]
    assert (last.total, last.failed, last.best.config, last.done) == (4, 2, {"MODE": 1}, True)

    again = tune(args={"n": np.int32(100), "x": X, "y": Y}, expected={"y": 2 * X}, quiet=True)
    assert (again.new_trials, again.time_ms, capsys.readouterr().err) == (0, tuned.time_ms, "")
    assert again.trials == tuned.trials
    assert [each["config"] for each in fleet.json("winners", "twice")] == [{"MODE": 1}]


@pytest.mark.slow
def test_other_data_is_checked_anew_however_large():
    x = np.ones(300_000, np.float32)
    call = {"args": (x * 0, x, x.size), "knobs": {"MODE": [1]}}
    assert tune(**call, expected={"y": 2 * x}).new_trials == 1
    x[-1] = 5
    with pytest.raises(tuner.TuningError, match="wrong"):
        tune(**call, expected={"y": np.full_like(x, 2)})


@pytest.mark.slow
def test_with_nothing_expected_the_result_says_that_it_only_matches_the_baseline(tmp_path, capsys):
    (file := tmp_path / "my kernel é.c").write_text(SOURCE)
    tuned = tune(file)
    assert (tuned.config, tuned.oracle) == ({"MODE": 1}, "baseline")
    assert "Give `expected`" in capsys.readouterr().err


@pytest.mark.slow
def test_a_build_error_is_raised_with_the_compilers_words():
    with pytest.raises(tuner.TuningError, match="nowhere"):
        tune(SOURCE.replace("x[i]", "nowhere"))


@pytest.mark.slow
def test_an_opencl_kernel_is_known_by_its_source(selector_for):
    source = """__kernel void twice(__global float *y, __global const float *x, int n) {
        int i = get_global_id(0); if (i < n) y[i] = 2 * x[i]; }"""
    launch = {"grid": ["ceil(n / B)"], "block": ["B"], "device": selector_for("opencl")}
    assert tune(source, knobs={"B": [16, 32]}, expected={"y": 2 * X}, **launch).new_trials == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"args": (Y, X)}, r"takes 3 arguments \(y, x, n\)"),
        ({"args": {"y": Y, "X": X, "n": 1}}, "Did you mean 'x'"),
        ({"args": (Y, X.astype(float), 100)}, r"x.astype\(numpy.float32\)"),
        ({"args": (Y, list(X), 100)}, "should be a numpy array"),
        ({"args": (Y, X.reshape(10, 10).T, 100)}, "column-major"),
        ({"args": (Y, X, 1.5)}, "'int n' cannot be 1.5"),
        ({"expected": {"Y": X}}, "Did you mean 'y'"),
        ({"expected": {"y": X[:5]}}, r"shape \(5,\)"),
        ({"roles": {"y": "Out"}}, "Did you mean 'out'"),
        ({"rules": ["mode > 0"]}, "Did you mean 'MODE'"),
        ({"baseline": {"MODE": 9}}, "not among"),
        ({"baseline": [1]}, "baseline: should be like"),
        ({"roles": ["y"]}, "roles: should be like"),
        ({"rules": None}, "a rule is text"),
        ({"entry": "Twice"}, "Did you mean 'twice'"),
        ({"strategy": "Random"}, "Did you mean 'random'"),
        ({"strategy": print}, "^strategy: should be a name or a subclass"),
        ({"strategy": Descending, "settings": {"frist": 1}}, "^settings: .*Did you mean 'first'"),
        ({"settings": {"evolve.offspring": "many"}}, "^settings: evolve.offspring"),
        ({"settings": ["offspring=3"]}, "^settings: should be like"),
        ({"budget": 0}, "^budget: should be a whole number"),
        ({"budget": 2.5}, "^budget: should be a whole number"),
        ({"seed": -1}, "^seed: "),
        ({"time_s": 0}, "^time_s: "),
        ({"timing": "worm"}, "^timing: .*Did you mean 'warm'"),
        ({"device": "gpu"}, "^device: 'gpu' is not a device"),
        ({"device": "cpu:9999"}, "^device cpu:9999: there is no such core"),
        ({"progress": True}, "^progress: should be a function"),
        ({"shapes": [{"n": 1}]}, "shapes goes with a function as args"),
        ({"args": lambda n: (), "shapes": []}, "shapes: should be like"),
        ({"args": lambda N: (), "shapes": [{"n": 1}]}, "args: unknown name 'N'"),
        ({"expected": lambda x: 2 * x}, "expected: should be like"),
        ({"source": "nowhere.c"}, "cannot be read"),
    ],
)
def test_bad_input_is_named_with_no_mention_of_flags_or_generated_files(options, message):
    with pytest.raises(tuner.InputError, match=message) as raised:
        tune(**options)
    assert "task.toml" not in str(raised.value)
    assert "arrays.py" not in str(raised.value)
    assert "--" not in str(raised.value)


@pytest.mark.slow
def test_a_kernel_that_writes_only_a_part_is_told_of_roles():
    half = {"args": (Y, X, 50), "knobs": {"MODE": [1]}, "expected": {"y": 2 * X * (X < 50)}}
    with pytest.raises(tuner.TuningError, match='the role "inout"'):
        tune(**half)
    assert tune(**half, roles={"y": "inout"}).verdict == "tied"


@pytest.mark.slow
def test_winners_for_other_sizes_stay_until_the_source_changes(fleet, tmp_path):
    def at(n, source=SOURCE, factor=1):
        x = factor * X[:n]
        tune(source, (0 * x, x, n), {"MODE": [1]}, expected={"y": 2 * x}, flags="-O1 -g")
        return sorted(each["shape"]["n"] for each in fleet.json("winners"))

    assert [at(100), at(50), at(70), at(50, factor=3)] == [[100], [50, 100], *[[50, 70, 100]] * 2]
    fleet("export", "--device", "cpu", "--to", tmp_path / "w.json")
    assert tuner.look_up(tmp_path / "w.json", "twice", "cpu", {"n": 100}).config == {"MODE": 1}
    loosely = "--margin", 0.99, "--slowdown", 1000
    assert [each["state"] for each in fleet.json("verify", *loosely)] == ["holds"] * 3
    first, *others = fleet.json("trials")
    assert (first["shape"], len(others)) == ({"n": 100}, 2)
    assert fleet.json("check", "twice", "--trial", first["id"])[0]["shape"] == {"n": 100}
    assert at(50, SOURCE.replace("abort()", "return")) == [50]


@pytest.mark.slow
def test_an_array_that_is_written_is_expected_or_is_called_scratch():
    source = "void f(float *y, float *z) { z[0] = MODE; y[0] = 1; }"
    call = source, (Y[:1], Y[:1]), {"MODE": [1]}
    with pytest.raises(tuner.InputError, match=r"role of z is 'out'.*'scratch'"):
        tune(*call, expected={"y": [1]})
    assert tune(*call, expected={"y": [1]}, roles={"z": "scratch"}).config == {"MODE": 1}


@pytest.mark.parametrize(
    ("head", "knob", "message"),
    [
        ("#ifndef MODE\n#define MODE 1\n#endif", "Mode", "no 'Mode'. Did you mean 'MODE'"),
        ("#if !defined(MODE)\n#define MODE 1\n#endif", "mode", "Did you mean 'MODE'"),
        ("#define MODE 1", "MODE", "defines it, whatever the config says"),
    ],
)
def test_a_knob_that_the_source_would_ignore_is_refused(head, knob, message):
    with pytest.raises(tuner.InputError, match=message):
        tune(f"{head}\n{SOURCE}", knobs={knob: [0, 1]})


@pytest.mark.slow
def test_a_reference_of_nothing_but_nans_is_refused():
    with pytest.raises(tuner.InputError, match="only NaNs for 'y'"):
        tune(expected={"y": X * np.nan})


@pytest.mark.slow
def test_each_shape_gets_a_winner_and_shares_the_cache_with_a_single_call(fleet):
    def args(n):
        return Y[:n], X[:n], n

    def expected(x):
        x *= 2  # In place, on a copy.
        return {"y": x}

    call = {"knobs": {"MODE": [1]}, "expected": expected}
    small, large = tune(args=args, shapes=[{"n": 10}, {"n": 20}], time_s=100, **call)
    assert [(each.shape["n"], each.new_trials) for each in (small, large)] == [(10, 1), (20, 1)]
    assert sorted(each["shape"]["n"] for each in fleet.json("winners")) == [10, 20]
    assert tune(args=args(10), knobs={"MODE": [1]}, expected={"y": 2 * X[:10]}).new_trials == 0


@pytest.mark.slow
def test_a_strategy_class_searches_with_its_settings_and_stays_private(fleet):
    tuned = tune(strategy=Descending, settings={"first": np.int64(2)}, budget=2)
    tried = [(trial.config["MODE"], trial.strategy) for trial in tuned.trials]
    assert tried == [(0, "baseline"), (2, "Descending")]
    assert fleet.json("tasks")[0]["strategy"] == "auto"
    with pytest.raises(tuner.InputError, match="unknown strategy 'Descending'"):
        tune(strategy="Descending")

    class Broken(tuner.Strategy):
        def __init__(self, *_):
            raise KeyError("oops")

    with pytest.raises(tuner.InputError, match=r"'Broken' .* failed: KeyError: 'oops'"):
        tune(strategy=Broken)


@pytest.mark.slow
def test_ctrl_c_stops_a_hung_kernel_and_keeps_the_finished_trials(tmp_path, request):
    # A shell starts its background jobs with SIGINT ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    source = f"{HEADERS}void k(float *y, const float *x, int n) {{ {blocks_at(1, tmp_path)} }}"
    call = {"source": source, "knobs": {"MODE": [0, 1]}, "expected": {"y": 2 * X}}

    def interrupt():
        wait_for((tmp_path / "reached").exists)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    before = process_state()
    with ThreadPoolExecutor() as pool, pytest.raises(KeyboardInterrupt):
        pool.submit(interrupt)
        tune(**call)
    assert process_state() == before
    (tmp_path / "block").unlink()
    tuned = tune(**call)
    assert (tuned.new_trials, [trial.status for trial in tuned.trials]) == (1, ["ok", "ok"])


@pytest.mark.slow
def test_an_error_in_the_callback_stops_the_search_and_frees_the_device():
    before = process_state()
    with pytest.raises(ZeroDivisionError):
        tune(progress=lambda progress: 1 / 0)
    assert process_state() == before


@pytest.mark.slow
def test_the_first_call_of_a_program_leaves_its_environment_alone(fleet, monkeypatch):
    monkeypatch.delenv("KMP_DUPLICATE_LIB_OK", raising=False)  # Importing threadpoolctl sets it.
    program = """import os, numpy, tuner
before = dict(os.environ)
tuner.tune("void k(float *y) { *y = A; }", [numpy.ones(1, "f")], {"A": [1]}, timing="admit")
assert os.environ == before, os.environ.keys() ^ before.keys()"""
    fleet.process("-c", program, command=[sys.executable])


@pytest.mark.slow
def test_a_caller_may_have_over_1024_files_open():
    with ExitStack() as stack:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        for _ in range(1024):
            stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        assert tune(knobs={"MODE": [1]}, expected={"y": 2 * X}).new_trials == 1


@pytest.mark.slow
def test_calls_in_a_thread_and_in_an_event_loop_take_turns_on_the_device(capsys):
    def call(name, quiet):
        return tune(knobs={"MODE": [1]}, name=name, quiet=quiet).new_trials

    async def notebook_cell():
        return call("loud", quiet=False)

    before = process_state()
    with ThreadPoolExecutor() as pool:
        other = pool.submit(call, "silent", quiet=True)
        assert (asyncio.run(notebook_cell()), other.result()) == (1, 1)
    assert process_state() == before
    assert "loud n=100: 1/1 tried" in (err := capsys.readouterr().err)
    assert "silent" not in err


@pytest.mark.slow
def test_an_agent_that_holds_the_device_does_the_work_but_cannot_take_a_class(fleet, capsys):
    fleet.start("agent", "--box", "holder", "--device", "cpu")
    wait_for(lambda: fleet.json("status")["boxes"])
    with pytest.raises(tuner.TuningError, match="cannot load the class Descending"):
        tune(strategy=Descending)
    assert fleet.json("tasks") == []
    assert tune(knobs={"MODE": [1]}).new_trials == 1
    assert "Box 'holder' holds cpu; watching." in capsys.readouterr().err
    assert [trial["box"] for trial in fleet.json("trials")] == ["holder"]


@pytest.mark.slow
def test_a_quiet_call_that_could_time_nothing_says_why():
    sleeping = SOURCE.replace("burn(MODE == 0 ? 8", "usleep(3000); burn(MODE == 0 ? 0")
    with pytest.raises(tuner.TuningError, match=r'too busy.*timing=\["admit"\]'):
        tune(sleeping, knobs={"MODE": [0]}, timing=["warm"], quiet=True)
