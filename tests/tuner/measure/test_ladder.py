"""Real kernels, a real compiler and a real worker."""

import math
import os
from dataclasses import replace

import psutil
import pytest

from benchmarks.contention import busy_process
from tests.support import DOUBLE, FAULTY, QUICK, alive, edit, logging_cc, wait_for, write_task
from tuner.backends.cpu import usable_cores
from tuner.core.backends import backends
from tuner.core.config import key_of
from tuner.core.errors import DeviceError, InputError
from tuner.core.trial import Trial
from tuner.isolate.child import never
from tuner.measure.instrument import GateInput, SearchState
from tuner.measure.ladder import Ladder
from tuner.measure.meters import Meters

pytestmark = pytest.mark.slow

GOOD = SearchState({"MODE": 0}, 1.0, 1.0)


def evaluate(ladder, mode, state=None):
    return ladder.evaluate({"MODE": mode}, state, never)


def modes(count):
    return f"MODE = {list(range(count))}"


def test_each_fault_costs_one_trial(open_ladder):
    ladder = open_ladder(FAULTY, timing=QUICK)
    trials = [evaluate(ladder, mode) for mode in range(8)]
    statuses = [trial.status for trial in trials]
    assert statuses == ["ok", "crash", "timeout", "build-error", "wrong", "wrong", "wrong", "ok"]
    assert "SIGSEGV" in trials[1].rejection.detail
    assert "this tile does not fit" in trials[3].rejection.detail
    assert "50000 of 100000 values of y were not written" in trials[6].rejection.detail
    assert list(trials[0].rung_costs_s) == ["static", "correctness", "timing"]
    assert all(trial.time_ms is None for trial in trials[1:7])


CHEATS = [
    ("", None),
    ("y[n] = 2 * x[n];", "writes outside a buffer"),
    ("y[-1] = 0;", "writes outside a buffer"),
    ("y[n + 100000] = 0;", "SIGSEGV"),
    ("x[3] = 0;", "damages an input"),
    ("y[5] += 1e-4f;", "wrong values"),
    ("y[5] = 1 / 0.0f;", "wrong values"),
    ("y[5] += old;", "leaves output unwritten|wrong values"),
    ("if (calls) y[5] = 0;", "right only at first"),
    ("if (!calls) kept = y[5]; else if (n > 7) y[5] = kept;", "right only at first"),
    ("if (calls > 10) y[5] = 0;", "right only at first"),
    ("if (calls < 5) kept = y[5]; else y[5] = kept;", "right only at first"),
    ("if (calls < 3) { if (n > 7) kept = y[5]; } else y[5] = kept;", "right only at first"),
    ("y[5] = __builtin_fmaxf(old, y[5]);", "leaves output unwritten"),
    ("y[5] = __builtin_fminf(old, y[5]);", "leaves output unwritten"),
    ("if (n == 7) y[6] = 0;", "wrong values"),
    ("exit(0);", "exit status 0"),
    ("abort();", "SIGABRT"),
    ("for (int fd = 3; fd < 64; fd++) close(fd);", "exit status 1|SIGKILL"),
    ('puts("{]\\xff"); fflush(stdout); fprintf(stderr, "%0100000d", 0);', None),
]


def test_cheats_are_caught_and_printing_is_harmless(tmp_path, open_ladder):
    cases = "".join(f"if (MODE == {i}) {{ {code} }}\n" for i, (code, _) in enumerate(CHEATS))
    body = f"static int calls; static float kept; float old = y[5];\n{DOUBLE}\n{cases} calls++;"
    folder = write_task(tmp_path, body, modes(len(CHEATS)), "check_shapes = [{ N = 7 }]")
    ladder = open_ladder(folder)
    for mode, (code, cause) in enumerate(CHEATS):
        rejection = evaluate(ladder, mode).rejection
        assert (rejection.cause in cause.split("|")) if cause else rejection is None, code


def test_a_failed_assertion_shows_its_message(tmp_path, open_ladder):
    folder = write_task(tmp_path, "assert(n % 7 == 0);", before="#include <assert.h>")
    assert "n % 7 == 0" in evaluate(open_ladder(folder), 0).rejection.detail


@pytest.mark.parametrize(
    ("kind", "c_type", "right", "reference"),
    [
        ("int8", "signed char", "v ^ 5", "v ^ 5"),
        ("uint16", "unsigned short", "v * 100", "v * 100"),
        ("int64", "long long", "v + (1LL << 60)", "v + (1 << 60)"),
        ("float64", "double", "v / 3", "v / 3"),
        # As bits, since not every compiler has the half types: the top one is the sign.
        ("float16", "unsigned short", "v ^ 0x8000", "-v"),
        ("bfloat16", "unsigned short", "v ^ 0x8000", "-v"),
    ],
)
def test_in_place_kernels_of_every_type_are_checked_to_the_bit(
    tmp_path, open_ladder, kind, c_type, right, reference
):
    folder = write_task(
        tmp_path,
        f"if (MODE == 2) return;\nfor (int i = 0; i < n; i++) {{ T v = a[i]; a[i] = {right}; }}\n"
        "if (MODE == 1) *(char *)(a + 9) ^= 1;",
        top="tolerance = 0",
        before=f"typedef {c_type} T;",
        signature="T *a, long long n",
        args=f'[{{ name = "a", role = "inout", type = "{kind}", shape = ["N"] }},'
        '{ name = "n", type = "int64", value = "N" }]',
        reference=f"def ref(a):\n    v = a\n    return {{'a': {reference}}}\n",
    )
    ladder = open_ladder(folder)
    assert [evaluate(ladder, mode).status for mode in range(3)] == ["ok", "wrong", "wrong"]


def test_an_integer_output_of_zeros_must_still_be_written(tmp_path, open_ladder):
    folder = write_task(
        tmp_path,
        "if (MODE == 0 || (MODE == 2 && *y < 0) || (MODE == 3 && *y > 0)) *y = 0;",
        modes(4),
        "constant = true",
        signature="int *y",
        args='[{ name = "y", role = "out", type = "int32", shape = [] }]',
        reference="def ref():\n    return {'y': 0}\n",
    )
    ladder = open_ladder(folder)
    assert [evaluate(ladder, mode).status for mode in range(4)] == ["ok", *["wrong"] * 3]


@pytest.mark.parametrize(("own", "status"), [("", "wrong"), (", tolerance = 0.01", "ok")])
def test_the_tasks_tolerance_leaves_indices_exact(tmp_path, open_ladder, own, status):
    folder = write_task(
        tmp_path,
        "*y = 1.001f; *index = 5001;",
        top="tolerance = 0.01",
        signature="float *y, int *index",
        args='[{ name = "y", role = "out", type = "float32", shape = [] },'
        f'{{ name = "index", role = "out", type = "int32", shape = []{own} }}]',
        reference="def ref():\n    return {'y': 1, 'index': 5000}\n",
    )
    assert evaluate(open_ladder(folder), 0).status == status


def test_a_failure_is_reproduced_on_the_same_inputs(tmp_path, open_ladder):
    folder = write_task(tmp_path, f"{DOUBLE} y[5] += 1e-4f;")
    first, second = (evaluate(open_ladder(folder), 0).rejection.detail for _ in range(2))
    assert first == second
    assert "raise the tolerance" in first


def test_a_tightened_run_limit_reopens_a_slow_config(tmp_path, open_ladder):
    folder = write_task(tmp_path, f"burn(5); {DOUBLE}", tables="[limits]\nrun = 10")
    trial = evaluate(open_ladder(folder), 0)
    edit(folder / "task.toml", "run = 10", "run = 0.001")
    ladder = open_ladder(folder)
    again = evaluate(ladder, 0)
    assert (ladder.still_valid(trial), again.status, ladder.still_valid(again)) == (
        False,
        "timeout",
        True,
    )


def test_a_frame_of_unknown_size_does_not_pass_a_limit(tmp_path, open_ladder):
    body = f"volatile float any[n]; any[0] = 0; {DOUBLE}"
    assert evaluate(open_ladder(write_task(tmp_path, body)), 0).status == "ok"
    limited = write_task(tmp_path, body, kernel="limits = { local_bytes = 100 }")
    assert evaluate(open_ladder(limited), 0).rejection.cause == "local_bytes is unbounded"


@pytest.mark.parametrize("cache", ["warm", "sustained"])
def test_timing_rotates_buffers_and_never_feeds_a_kernel_its_own_output(
    tmp_path, open_ladder, cache
):
    folder = write_task(
        tmp_path,
        "static float *last; static int moves;\n"
        "if (a[0] > 1) abort();\n"
        "for (int i = 0; i < n; i++) a[i] += by;\n"
        f'if (a != last && ++moves == 10) fclose(fopen("{tmp_path}/rotated", "w"));\nlast = a;',
        signature="float *a, int n, float by",
        args='[{ name = "a", role = "inout", type = "float32", shape = ["N"] },'
        '{ name = "n", type = "int32", value = "N" },'
        '{ name = "by", type = "float32", value = 3 }]',
        reference="def ref(a, by):\n    return {'a': a + by}\n",
        shapes="[{ N = 100000 }]",
        timing=QUICK | {"mode": "queued", "cache": cache},
    )
    trial = evaluate(open_ladder(folder), 0)
    assert trial.launches > trial.samples >= 16
    assert (tmp_path / "rotated").exists() == (cache == "sustained")


def test_a_static_rejection_never_reaches_the_device(tmp_path, open_ladder):
    folder = write_task(
        tmp_path,
        f'volatile char big[1 << MODE]; big[n % 2] = 0; fclose(fopen("{tmp_path}/ran", "w"));'
        + DOUBLE,
        "MODE = [4, 16, 30]",
        kernel="limits = { local_bytes = 4096 }",
    )
    ladder = open_ladder(folder)
    trial = evaluate(ladder, 16)
    assert (trial.status, list(trial.rung_costs_s)) == ("static-reject", ["static"])
    assert "over the task's limit of 4096" in trial.rejection.detail
    assert trial.statistics["local_bytes"] >= 1 << 16
    assert not (tmp_path / "ran").exists()
    assert evaluate(ladder, 4).status == "ok"
    assert ladder.still_valid(trial)
    edit(folder / "task.toml", "4096", "99999")
    assert not open_ladder(folder).still_valid(trial)


def test_spills_are_counted(open_workspace):
    workspace = open_workspace("gemm")

    def statistics(rows, vectors):
        config = workspace.task.baseline("c", workspace.shape) | {"MR": rows, "NV": vectors}
        return workspace.builds.get(config, never).result.statistics

    small, huge = statistics(2, 1), statistics(12, 4)
    assert huge["spills"] > small["spills"] + 10
    assert 16 <= huge["registers"] <= 32


def test_the_error_is_found_under_5000_warnings(tmp_path, open_ladder):
    noise = "".join(f"#warning error: not this one {i}\n" for i in range(2500))
    folder = write_task(tmp_path, f"y[0] = missing;\n{noise}", before=noise)
    rejection = evaluate(open_ladder(folder), 0).rejection
    assert "missing" in rejection.detail
    assert len(rejection.diagnostic) < 20_000


@pytest.mark.parametrize(
    ("body", "kernel", "message"),
    [
        ("void absent(void); absent();", "", "absent"),
        (DOUBLE, 'entry = "other"', "exports no function 'other'"),
        (DOUBLE + "puts(0);", 'entry = "rand"', "exports no function 'rand'"),
    ],
)
def test_a_missing_function_is_a_build_error(tmp_path, open_ladder, body, kernel, message):
    trial = evaluate(open_ladder(write_task(tmp_path, body, kernel=kernel)), 0)
    assert trial.status == "build-error"
    assert message in trial.rejection.detail


def test_a_hang_takes_its_whole_process_group_with_it(tmp_path, open_ladder, monkeypatch):
    pids = tmp_path / "pids"
    hang = f'case "$*" in *MODE=1*) sleep 600 & echo $! >> {pids}; wait;; esac'
    monkeypatch.setenv("CC", str(logging_cc(tmp_path, hang)[0]))
    body = (
        f'if (MODE == 2) {{ fork(); FILE *f = fopen("{pids}", "a"); fprintf(f, "%d\\n", getpid());'
        f"fclose(f); signal(SIGTERM, SIG_IGN); for (;;) pause(); }} {DOUBLE}"
    )
    ladder = open_ladder(write_task(tmp_path, body, tables="[limits]\nbuild = 4\nrun = 1"))
    assert [evaluate(ladder, mode).status for mode in (1, 2, 0)] == [
        "build-timeout",
        "timeout",
        "ok",
    ]
    started = pids.read_text().split()
    assert len(started) == 3
    wait_for(lambda: not any(alive(int(pid)) for pid in started))


def test_identical_programs_are_built_once(tmp_path, open_workspace, monkeypatch):
    script, log = logging_cc(tmp_path)
    monkeypatch.setenv("CC", str(script))
    workspace = open_workspace(
        write_task(tmp_path, f"burn(MODE); {DOUBLE}", "MODE = [0, 1]\nIDLE = [0, 1, 2]")
    )
    workspace.builds.prepare(list(workspace.task.space("c", workspace.shape).walk()), never)
    assert log.read_text().count("kernel.so") == 2


def test_the_worker_is_reused_and_what_is_kept_is_bounded(tmp_path, open_workspace, monkeypatch):
    monkeypatch.setitem(backends(), "c", replace(backends()["c"], kept_builds=2))
    monkeypatch.setattr("tuner.measure.runner.BINARIES_PER_WORKER", 3)
    note = f'FILE *f = fopen("{tmp_path}/pids", "a"); fprintf(f, "%d\\n", getpid()); fclose(f);'
    body = f"static int calls = MODE; if (calls++ == MODE) {{ {note} }} {DOUBLE}"
    workspace = open_workspace(write_task(tmp_path, body, modes(6)))
    ladder, files = Ladder(workspace), []
    for mode in range(6):
        assert evaluate(ladder, mode).status == "ok"
        files.append(psutil.Process().num_fds())
    assert len(set((tmp_path / "pids").read_text().split())) == 2
    assert len(list(workspace.folder.parent.glob("*/build-*"))) == 2
    assert files[0] == files[-1]


def test_a_very_slow_config_gets_one_sample(tmp_path, open_ladder):
    ladder = open_ladder(write_task(tmp_path, f"burn(MODE * 40); {DOUBLE}"))
    state = SearchState({"MODE": 0}, cost := evaluate(ladder, 0).cost, cost)
    trial = evaluate(ladder, 1, state)
    assert (trial.samples, trial.launches) == (1, 1)
    assert trial.time_ms >= 39


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs core affinity")
def test_a_busy_process_on_the_same_core_gets_the_window_refused(tmp_path, open_ladder):
    core = usable_cores()[0]
    folder = write_task(tmp_path, f"burn(0.5); {DOUBLE}", timing={"mode": "isolated"})
    with busy_process(core):
        trial = evaluate(open_ladder(folder, f"cpu:{core}"), 0)
    assert (trial.status, trial.time_ms) == ("contended", None)


def test_foreign_load_refuses_a_bounded_number_of_windows(tmp_path, open_workspace):
    class Crowded:
        windows = 0

        def start(self):
            self.windows += 1

        def foreign_share(self, busy_s, waited_s):
            return 0.9

    workspace, meter = open_workspace(write_task(tmp_path, timing={"mode": "isolated"})), Crowded()
    assert evaluate(Ladder(workspace, Meters(meter)), 0).status == "contended"
    assert meter.windows == 3


def test_a_stuck_device_or_a_broken_toolchain_rejects_no_config(tmp_path, open_ladder, monkeypatch):
    wedged, broken = tmp_path / "wedged", tmp_path / "broken"
    script, _ = logging_cc(
        tmp_path, f"[ -e {broken} ] && echo 'cc: error: disk full' >&2 && exit 1"
    )
    monkeypatch.setenv("CC", str(script))
    body = f'burn(MODE * 1e-3); if (!access("{wedged}", F_OK)) abort(); {DOUBLE}'
    ladder = open_ladder(write_task(tmp_path, body))
    assert evaluate(ladder, 0).status == "ok"
    wedged.touch()
    with pytest.raises(DeviceError, match="the device is at fault"):
        evaluate(ladder, 1, GOOD)
    broken.touch()
    for state in GOOD, None:
        with pytest.raises(DeviceError, match="disk full"):
            evaluate(ladder, 2, state)


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("import absent_module\ndef ref(x): ...", "No module named 'absent_module'"),
        ("def ref(x):\n    return 1 / 0", "ZeroDivisionError: division by zero (ref.py, line 2)"),
        ("def ref(X): ...", "takes 'X', which is not an input. Did you mean 'x'?"),
        ("def ref(x): return 2 * x", 'returned ndarray. Return {"y": ...}'),
        ("def ref(x): return {'y': x[1:]}", "shape (999,), but args says float32 of shape (1000,)"),
        ("import os\ndef ref(x): os.abort()", "ended with SIGABRT"),
    ],
)
def test_a_broken_reference_is_bad_input(tmp_path, open_ladder, reference, message):
    with pytest.raises(InputError) as raised:
        evaluate(open_ladder(write_task(tmp_path, reference=reference)), 0)
    assert message in str(raised.value)


def test_a_shape_too_large_for_the_device_is_refused(tmp_path, open_workspace):
    args = '[{ name = "y", role = "out", type = "float32", shape = ["N", "N"] }]'
    with pytest.raises(InputError, match="Use a smaller shape"):
        open_workspace(write_task(tmp_path, args=args, shapes="[{ N = 10000000 }]"))


def gate(ladder, *finalists):
    return ladder.gate(GateInput({"MODE": 0}, [{"MODE": m} for m in finalists]), math.inf, never)


SLOW_BASELINE = f"burn(MODE ? 0.01 * MODE : 20); {DOUBLE}"


def test_the_gate_proves_a_real_gain(tmp_path, open_ladder):
    winner = gate(open_ladder(write_task(tmp_path, SLOW_BASELINE)), 1)
    assert (winner.config, winner.verdict) == ({"MODE": 1}, "faster")
    assert 1 < winner.interval[0] <= winner.speedup <= winner.interval[1]


@pytest.mark.parametrize(("trial_s", "admitted"), [(1e-5, True), (10, False)])
def test_a_gate_that_is_far_slower_than_the_trials_says_that_it_was_under_load(
    tmp_path, open_ladder, monkeypatch, trial_s, admitted
):
    monkeypatch.setattr("tuner.measure.gate.MIN_CPU_SHARE", 0)
    monkeypatch.setattr(Meters, "refusal", lambda *_: None)
    ladder = open_ladder(write_task(tmp_path, f"burn(0.2); {DOUBLE}"))
    only = {"MODE": 0}
    winner = ladder.gate(GateInput(only, [], times_s={key_of(only): trial_s}), math.inf, never)
    assert winner.under_load is admitted


IS_FIRST_FILE = """
#include <string.h>
struct library { const char *path; void *others[3]; };
int dladdr(const void *, struct library *);
static int is_first_file(const char *link) {
    struct library own;
    char first[4096] = "";
    dladdr(is_first_file, &own);
    int is_new = symlink(own.path, link) == 0;
    return is_new || (readlink(link, first, sizeof first - 1) > 0 && !strcmp(first, own.path));
}
"""


@pytest.mark.parametrize(("in_every_file", "verdict"), [(1, "faster"), (0, "tied")])
def test_a_gain_that_is_only_the_luck_of_one_file_is_no_win(
    tmp_path, open_ladder, monkeypatch, in_every_file, verdict
):
    monkeypatch.setattr("tuner.measure.gate.CLEAR_SPEEDUP", math.inf)
    monkeypatch.setattr("tuner.measure.gate.MIN_TIME_LIMIT_S", 600)
    slow = f'{in_every_file} || is_first_file("{tmp_path}/first")'
    body = f"burn(MODE ? 0.2 : {slow} ? 1 : 0.05); {DOUBLE}"
    assert gate(open_ladder(write_task(tmp_path, body, before=IS_FIRST_FILE)), 1).verdict == verdict


def test_the_same_machine_code_never_beats_itself(tmp_path, open_ladder):
    winner = gate(open_ladder(write_task(tmp_path)), 1, 2)
    assert (winner.config, winner.verdict, winner.speedup) == ({"MODE": 0}, "tied", 1)


def test_a_finalist_that_fails_at_the_gate_is_named(tmp_path, open_ladder):
    body = f"static int calls; if (MODE == 2 && ++calls > 8) abort(); {SLOW_BASELINE}"
    result = gate(open_ladder(write_task(tmp_path, body)), 1, 2)
    assert isinstance(result, Trial)
    assert (result.config, result.status) == ({"MODE": 2}, "crash")


@pytest.mark.parametrize(
    ("script", "better", "winning", "note"),
    [
        ("echo rate $((10 + $1))", "higher", 1, ""),
        ("echo rate $((10 + MODE))", "lower", 0, "MODE=1 lost the full benchmark by 10%"),
        ('test -f "$FLEET_BINARY" && echo rate 1; exit $1', "lower", 0, "ended with status 1"),
    ],
)
def test_a_winner_must_not_lose_the_full_benchmark(
    tmp_path, open_ladder, script, better, winning, note
):
    table = (
        '[benchmark]\ncommand = ["./bench.sh", "{MODE}"]\n'
        f"pattern = 'rate (\\d+)'\nbetter = '{better}'"
    )
    folder = write_task(tmp_path, SLOW_BASELINE, tables=table)
    (folder / "bench.sh").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "bench.sh").chmod(0o755)
    winner = gate(open_ladder(folder), 1)
    assert winner.config == {"MODE": winning}
    assert note in winner.note


def test_restoring_an_in_place_array_counts_towards_a_window_s_length(tmp_path, open_ladder):
    """Or 20 ms of a 20 ns kernel would be a million launches, each with its restore."""
    count = f'static int calls; if (++calls == 100000) fclose(fopen("{tmp_path}/many", "w"));'
    folder = write_task(
        tmp_path,
        f"{count} *a += 1;",
        signature="int *a",
        args='[{ name = "a", role = "inout", type = "int32", shape = [1] }]',
        reference="def ref(a):\n    return {'a': a + 1}\n",
    )
    assert evaluate(open_ladder(folder), 0).status == "ok"
    assert not (tmp_path / "many").exists()
