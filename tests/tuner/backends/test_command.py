"""Commands as a kernel, and objectives other than time."""

import json

import pytest

from tests.support import ROOT, edit
from tuner.backends.command.process import CommandResult, figures_of
from tuner.core.errors import InputError
from tuner.core.objective import Objective
from tuner.isolate.child import never
from tuner.measure.instrument import GateInput
from tuner.task.file import load_task


def write(folder, script, table='check = "significance"', knobs="A = [1, 2, 3]", top=""):
    (folder / "m.py").write_text(f"import json, os, random, sys\nA = os.environ['A']\n{script}\n")
    (folder / "task.toml").write_text(
        f'name = "t"\n{top}\n[knobs]\n{knobs}\n[timing]\ncontended = "admit"\n[kernel.command]\n'
        f'measure = ["{{FLEET_PYTHON}}", "-S", "m.py"]\n{table}\n'
    )
    return folder


def objective(better):
    return f'[objective]\nfigure = "score"\nbetter = "{better}"'


@pytest.fixture
def evaluate(open_ladder):
    return lambda folder, **config: open_ladder(folder, backend="command").evaluate(
        config, None, never
    )


@pytest.mark.slow
def test_knobs_arrive_as_words_and_variables_and_no_shell_reads_them(tmp_path, evaluate):
    nasty = f"$(touch {tmp_path}/ran); 'b c' *"
    seen = "[sys.argv[1:], A, os.environ['OFF'], os.environ['FLEET_CONFIG']]"
    script = f"json.dump({seen}, open('{tmp_path}/seen', 'w')); print(1)"
    knobs = f'A = [{json.dumps(nasty)}, "x"]\nOFF = {{ values = [1], when = "A == \'x\'" }}'
    write(tmp_path, script, knobs=knobs, top="shapes = [{ N = 7 }]")
    edit(
        tmp_path / "task.toml",
        '"m.py"',
        '"m.py", "{A}", "{OFF}", "n={N}", "{*A}", "{print}", "${A}"',
    )
    assert evaluate(tmp_path, A=nasty).status == "ok"
    words = [nasty, "n=7", "$(touch", f"{tmp_path}/ran);", "b c", "*", "{print}", "${A}"]
    assert json.loads((tmp_path / "seen").read_text()) == [
        words,
        nasty,
        "",
        json.dumps({"A": nasty}),
    ]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("out", "pattern", "figures"),
    [
        (
            'warming up\n{"score": 2, "ok": true, "who": "me", "n": "4"}\nbye',
            None,
            {"score": 2, "n": 4},
        ),
        ('{"score": 1}\n{\n  "score": -3e2,\n  "more": {"a": 1}\n}', None, {"score": -300}),
        ('{"score": NaN, "big": 1e999}', None, {}),
        ("step 1\n0.25\n", None, {"score": 0.25}),
        ("loss 3\nloss 1.5", r"loss (\S+)", {"score": 1.5}),
        ("a=1\nscore=2", r"^a=(?P<a>\d)|^score=(?P<score>\d)", {"a": 1, "score": 2}),
        ("loss high", r"loss (\S+)", {}),
    ],
)
def test_figures_are_read_as_json_or_by_a_pattern(out, pattern, figures):
    assert figures_of(CommandResult(0, 1, 1, out, "a warning"), pattern, "score") == figures


@pytest.mark.parametrize("maximised", [False, True])
def test_cost_is_positive_and_keeps_the_order_of_any_figure(maximised):
    costs = [
        Objective("x", maximised).cost(value) for value in (-1e50, -2, -1, 0, 1e-6, 1, 2, 1e50)
    ]
    assert sorted(set(costs), reverse=maximised) == costs
    assert min(costs) > 0
    assert costs[6] / costs[5] == pytest.approx(0.5 if maximised else 2)


@pytest.mark.slow
@pytest.mark.parametrize(("better", "best"), [("lower", 1), ("higher", 3)])
@pytest.mark.parametrize("offset", [0, -10])
def test_any_figure_is_minimised_or_maximised(tmp_path, fleet, better, best, offset):
    script = f"print(json.dumps(dict(score=int(A) + {offset}, other=5)))"
    folder = write(tmp_path, script, top="baseline = { A = 2 }\n" + objective(better))
    (winner,) = fleet.json("tune", folder)["winners"]
    assert (winner["config"], winner["verdict"]) == ({"A": best}, "faster")
    assert (winner["objective"], winner["value"], winner["baseline_value"]) == (
        "score",
        best + offset,
        2 + offset,
    )
    assert (winner["oracle"], winner["figures"]["other"]) == ("significance", 5)
    assert f"{best + offset} score" in fleet("winners").stdout


@pytest.mark.slow
def test_a_gain_down_to_zero_is_shown_as_no_ratio(tmp_path, fleet):
    done = fleet("tune", write(tmp_path, "print(3 - int(A))", top=objective("lower")))
    assert "faster" in done.stdout
    assert "00000" not in done.stdout + done.stderr + fleet("status").stdout


@pytest.mark.slow
def test_the_gate_wants_a_gain_beyond_the_noise_and_the_margin(tmp_path, open_ladder):
    script = (
        f"log = open('{tmp_path}/runs', 'a'); log.write('.'); random.seed(log.tell())\n"
        "print(random.gauss({'1': 100, '2': 100, '3': 120}[A], 2))"
    )
    folder = write(tmp_path, script, top=objective("higher"))

    def verdict(challenger):
        gate_input = GateInput({"A": 1}, [{"A": challenger}])
        return open_ladder(folder, backend="command").gate(gate_input, 4, never).verdict

    assert (verdict(2), verdict(3)) == ("tied", "faster")
    edit(folder / "task.toml", "[knobs]", "margin = 0.4\n[knobs]")
    assert verdict(3) == "tied"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "detail"),
    [
        ("print('{\"scor\": 1}')", "measure printed no score (only scor)"),
        ('print(\'{"score": 1, "time_ms": 0}\')', "a time_ms of 0"),
        ("sys.exit('out of cheese')", "measure ended with status 1: out of cheese"),
    ],
)
def test_a_measure_that_gives_nothing_says_why(tmp_path, evaluate, script, detail):
    trial = evaluate(write(tmp_path, script, top=objective("lower")), A=1)
    assert trial.status == "crash"
    assert detail in trial.rejection.detail


@pytest.mark.slow
def test_the_wall_time_counts_only_where_it_is_the_objective(tmp_path, evaluate):
    script = "import time; time.sleep(0.1); print('error: out of memory, skipping')"
    assert 'figure = "wall_ms"' in evaluate(write(tmp_path, script), A=1).rejection.detail
    trial = evaluate(write(tmp_path, script, top='[objective]\nfigure = "wall_ms"'), A=1)
    assert trial.time_ms == trial.value > 100


@pytest.mark.parametrize(
    ("table", "top", "message"),
    [
        ("", "", "'check' is missing, so a wrong config could win"),
        ('check = "make test"', "", "should be a command, such as"),
        ('check = ["true"]\nbuild = "make all"', "", "give each word in quotes of its own"),
        ('check = ["true", "{FLEET_FLAG}"]', "", "Did you mean 'FLEET_FLAGS'"),
        ('check = ["true"]\npattern = "a"', "", "needs one group"),
        ('check = ["true"]\npattern = "(?P<x>.)"', objective("lower"), "no group is named after"),
        ('check = ["true"]\ngrid = [1]', "", "'grid' is for .kernel.cuda., "),
        ('check = ["true"]', '[objective]\nbetter = "higher"', "a higher time is never better"),
        ('check = ["true"]', "shapes = [{ PATH = 1 }]", "PATH would replace"),
    ],
)
def test_an_invalid_table_is_refused(tmp_path, table, top, message):
    with pytest.raises(InputError, match=message):
        load_task(write(tmp_path, "", table, top=top))


@pytest.mark.slow
def test_a_program_that_is_not_installed_rejects_no_config(tmp_path, fleet):
    done = fleet("tune", write(tmp_path, "", 'check = ["no-such-program"]'), status=2)
    assert "'no-such-program' is not on PATH" in done.stderr
    assert fleet.json("trials") == []


@pytest.mark.slow
def test_the_key_follows_the_files_and_the_version(tmp_path, open_workspace):
    (tmp_path / "v").write_text("1")
    (folder := tmp_path / "task").mkdir()
    write(folder, "import helper", f'check = ["true"]\nversion = ["cat", "{tmp_path}/v"]')
    (folder / "helper.py").write_text("")
    keys = [open_workspace(folder, backend="command").key]
    for file in tmp_path / "v", folder / "helper.py", folder / "m.py":
        file.write_text("2")
        keys.append(open_workspace(folder, backend="command").key)
    assert len(set(keys)) == 4


@pytest.mark.slow
def test_the_flags_example_s_tests_reject_fast_math(fleet):
    example = ROOT / "examples" / "flags"
    assert fleet.json("check", example, "--timing", "admit")[0]["status"] == "ok"
    (trial,) = fleet.json("check", example, "--config", "MATH=-ffast-math", status=1)
    assert trial["status"] == "wrong"
    assert "NaNs went unnoticed" in trial["detail"]


@pytest.mark.slow
def test_the_hit_rate_example_beats_plain_lru(fleet):
    example = ROOT / "examples" / "hit-rate"
    (winner,) = fleet.json("tune", example, "--budget", 4, "--strategy", "random")["winners"]
    assert winner["verdict"] == "faster"
    assert 1 > winner["value"] > winner["baseline_value"] > 0
