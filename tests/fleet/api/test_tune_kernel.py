"""`tuner.tune_kernel`. Kernel Tuner itself runs some of the same calls, for comparison."""

import inspect
import json
import runpy
from functools import partial

import numpy as np
import pytest

import tuner
from tests.support import BURN, HEADERS, QUICK, ROOT

SOURCE = f"""{HEADERS}{BURN}
#ifndef kernel_tuner
#define MODE 3
#endif
float twice(float *y, float *x, int *calls, int n) {{
    if (MODE == 3) abort();
    burn(MODE == 0 ? 8 : MODE == 1 ? 0.5 : 0);
    for (int i = 0; i < n; i++) y[i] = (MODE == 2 ? 3 : 2) * x[i];
    if (grid_size_x != n || block_size_x != 256 || calls[1] != 7) y[0] = -1;
    calls[0]++;
    return 1;
}}"""
X = np.arange(100, dtype=np.float32)
ARGUMENTS = [np.zeros_like(X), X, np.array([0, 7], np.int32), np.int32(100)]
ANSWER = [2 * X, None, None, None]
CALL = {"kernel_name": "twice", "kernel_source": SOURCE, "problem_size": 100}
CALL |= {"arguments": ARGUMENTS, "tune_params": {"MODE": [0, 1]}}
tune_kernel = partial(tuner.tune_kernel, timing=QUICK.values())


def tune(**options):
    return tune_kernel(**CALL | options)


def errors_of(results, knob="MODE"):
    return {each[knob]: each.get("__reason__", "").partition(":")[0] for each in results}


@pytest.fixture
def kernel_tuner(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # It builds in the working folder.
    return pytest.importorskip("kernel_tuner")


@pytest.mark.slow
@pytest.mark.parametrize("answer", [ANSWER, None])
def test_a_crash_or_a_wrong_answer_costs_one_result_and_the_fastest_right_config_wins(
    answer, capsys
):
    metrics = {"per_ms": lambda p: 100 / p["time"], "double": "2 * per_ms"}
    options = {"tune_params": {"MODE": np.arange(5)}, "answer": answer, "metrics": metrics}
    results, env = tune(**options, restrictions=lambda p: p["MODE"] != 4)
    assert errors_of(results) == {0: "", 1: "", 2: "wrong", 3: "crash"}
    best = env["best_config"]
    assert best in results
    assert (best["MODE"], best["double"], env["verdict"]) == (1, 200 / best["time"], "faster")
    assert env["oracle"] == ("reference" if answer else "baseline")
    assert "MODE=1, time=" in capsys.readouterr().out
    assert not ARGUMENTS[0].any()
    again, env = tune(**options, restrictions=["MODE != 4"], quiet=True)
    assert (errors_of(again), env["new_trials"]) == (errors_of(results), 0)
    assert capsys.readouterr() == ("", "")


@pytest.mark.slow
def test_the_results_have_kernel_tuners_shape(kernel_tuner):
    options = {"answer": ANSWER, "metrics": {"rate": lambda p: 1 / p["time"]}}
    options["arguments"] = [each.copy() for each in ARGUMENTS]
    theirs, their_env = kernel_tuner.tune_kernel(**CALL | options)
    assert np.array_equal(options["arguments"][0], ANSWER[0])  # It has written to the argument.
    ours, env = tune(**options)
    assert [each["MODE"] for each in ours] == [each["MODE"] for each in theirs]
    for key, value in theirs[0].items():
        assert isinstance(ours[0][key], str | list) == isinstance(value, str | list)
    assert {key for key in their_env if "_time" in key or "config" in key} <= env.keys()
    assert env["total_benchmark_time"] == sum(each["benchmark_time"] for each in ours) > 0
    assert json.loads(json.dumps([ours, env])) == [ours, env]


@pytest.mark.slow
def test_the_cache_is_shared_with_kernel_tuner_and_loses_no_entry(kernel_tuner, tmp_path, fleet):
    ours, _ = tune(cache="run", answer=ANSWER)
    replayed, _ = kernel_tuner.tune_kernel(**CALL, cache="run", simulation_mode=True)
    assert [each["time"] for each in replayed] == [each["time"] for each in ours]
    before = json.loads((file := tmp_path / "run.json").read_text())
    file.write_text(file.read_text()[:-3] + ",")  # As an interrupted run leaves it.
    tune(cache=file, answer=ANSWER, tune_params={"MODE": [1, 2]})
    after = json.loads(file.read_text())
    assert after["cache"] == before["cache"] | {"2": after["cache"]["2"]}
    assert after["tune_params"] == {"MODE": [0, 1, 2]}
    assert {"MODE": 0} in [t["config"] for t in fleet.json("trials") if t["box"] == "run.json"]
    file.write_text(text := json.dumps(after | {"device_name": "another"}))
    tune(cache=file, answer=ANSWER)
    with pytest.raises(tuner.InputError, match=r"cache: the problem_size of .* is 100"):
        tune(cache=file, problem_size=200)
    assert file.read_text() == text


@pytest.mark.slow
def test_an_answer_that_an_idle_kernel_would_pass_is_refused():
    with pytest.raises(tuner.InputError, match=r"the check cannot fail.*make its answer None"):
        tune(answer=ANSWER, atol=1000)


@pytest.mark.parametrize("value", [256, 0.999])
def test_an_answer_that_an_integer_output_cannot_hold_is_refused(value):
    source, answer = "void k(unsigned char *y) { *y = A; }", [np.array([value])]
    with pytest.raises(tuner.InputError, match=f"has {value}, which uint8 cannot hold"):
        tuner.tune_kernel(
            "k", source, 1, [np.ones(1, np.uint8)], {"A": [0]}, answer=answer, lang="C"
        )


def is_double(answer, result):
    return np.allclose(result[0], FACTOR * X) if answer is None else answer[0] == result[0].sum()


FACTOR = 2


@pytest.mark.slow
@pytest.mark.parametrize("answer", [[9900, None, None, None], None])
def test_verify_decides_and_stays_on_this_machine(answer, reader):
    results, env = tune(tune_params={"MODE": [2, 1]}, answer=answer, verify=is_double)
    assert (errors_of(results), env["oracle"]) == ({2: "wrong", 1: ""}, "reference")
    task = reader.readable_task(reader.submissions()["twice"])
    assert not any(b"allclose" in file.content for file in task.files.values())
    with pytest.raises(tuner.InputError, match="the check cannot fail"):
        tune(answer=answer, verify=lambda answer, result, atol: atol < 1)


@pytest.mark.slow
def test_structs_and_rarer_types_reach_the_kernel():
    source = """#include <complex>
    struct Item { char tag; double weights[2]; };
    struct Step { int by; float scale; };
    void k(Item *items, Step step, bool on, std::complex<float> *z) {
        items[0].weights[1] = on ? step.by * step.scale * z->imag() + MODE : 0;
    }"""
    items = np.zeros(1, np.dtype([("tag", "i1"), ("weights", "f8", 2)], align=True))
    step = np.array((3, 0.5), [("by", "i4"), ("scale", "f4")])[()]
    (right := items.copy())["weights"][0, 1] = 6
    arguments = [items, step, np.True_, np.array([4j], np.complex64)]
    answer = [right, None, None, None]
    results, _ = tune_kernel("k", source, 1, arguments, {"MODE": [0, 1]}, answer=answer)
    assert errors_of(results) == {0: "", 1: "wrong"}


@pytest.mark.slow
def test_shared_memory_and_template_arguments_follow_the_knobs(selector_for):
    source = """extern __shared__ float dynamic[];
    template <int SIZE> __global__ void k(float *y) {
        dynamic[threadIdx.x] = blockIdx.x * SIZE + threadIdx.x;
        y[blockIdx.x * SIZE + threadIdx.x] = dynamic[threadIdx.x];
    }"""
    results, _ = tune_kernel(
        *("k<block_size_x>", source, 100, [np.zeros_like(X)], {"block_size_x": [10, 20, 50]}),
        smem_args={"size": lambda p: 10**7 if p["block_size_x"] == 20 else 4 * p["block_size_x"]},
        answer=[X],
        device=selector_for("cuda"),
    )
    assert errors_of(results, "block_size_x") == {10: "", 50: ""}


@pytest.mark.slow
def test_a_files_headers_and_an_arrays_memory_order_are_kept(tmp_path, monkeypatch):
    for folder in "kernels", "include", "work":
        (tmp_path / folder).mkdir()
    (tmp_path / "kernels/near.h").write_text("#define NEAR 1\n")
    (tmp_path / "include/far.h").write_text("#define FAR 2\n")
    (tmp_path / "kernels/k.c").write_text(
        '#include "near.h"\n#include <far.h>\n'
        "float k(double *y) { y[1] += NEAR + FAR + FLAG + MODE; return 1; }"
    )
    monkeypatch.chdir(tmp_path / "work")
    results, _ = tune_kernel(
        *("k", "../kernels/k.c", 1, [np.ones((2, 3), order="F")], {"MODE": [0, 1]}),
        answer=[[[1, 1, 1], [8.00001, 1, 1]]],
        compiler_options=["-I", "../include", "-DFLAG=4"],
    )
    assert errors_of(results) == {0: "", 1: "wrong"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("search", "count"),
    [
        ({"strategy": "genetic_algorithm", "strategy_options": {"max_fevals": 3}}, 3),
        ({"strategy": "random_sample"}, 2),
    ],
)
def test_a_strategy_keeps_to_its_budget(search, count):
    source = "float k(float *y) { *y = 1; return UNUSED; }"
    results, _ = tune_kernel("k", source, 1, [X], {"UNUSED": range(20)}, **search)
    assert len(results) == count


@pytest.mark.slow
def test_an_opencl_kernel_is_launched_by_the_programs_functions(selector_for):
    source = """__kernel void k(__global int *y) {
        for (int i = 0; i < tile; i++) y[get_global_id(0) * tile + i] = get_num_groups(0) * threads * tile;
    }"""  # noqa: E501
    results, _ = tune_kernel(
        *("k", source, lambda p: int(np.ceil(64 / p["tile"])), [np.zeros(64, np.int32)]),
        {"threads": [4, 16], "tile": [1, 2, 3]},
        grid_div_x=lambda p: p["threads"],
        restrictions=lambda p: np.log2(p["tile"]).is_integer(),
        block_size_names=["threads"],
        answer=[np.full(64, 64)],
        device=selector_for("opencl"),
    )
    assert [each.get("__error__") for each in results] == [None] * 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "count"),
    [("vector_add", 3), ("stencil", 3), ("matmul", 4), ("convolution", 6), ("reduction", 16)],
)
def test_an_example_script_reaches_a_winner(name, count, selector_for, monkeypatch):
    monkeypatch.setattr(tuner, "tune_kernel", partial(tune_kernel, device=selector_for("cuda")))
    script = runpy.run_path(str(ROOT / f"examples/kernel-tuner/{name}.py"))
    assert [each.get("__reason__") for each in script["results"]] == [None] * count
    assert script["env"]["best_config"] in script["results"]
    assert script["env"]["oracle"] == "reference"


def test_each_of_kernel_tuners_arguments_is_taken_or_refused_by_name(kernel_tuner):
    theirs = inspect.signature(kernel_tuner.tune_kernel).parameters
    ours = inspect.signature(tuner.tune_kernel).parameters
    positional = [name for name, each in ours.items() if each.kind is each.POSITIONAL_OR_KEYWORD]
    assert positional == list(theirs)[: len(positional)]
    defaults = {name: theirs[name].default for name in theirs.keys() - ours.keys()}
    for name in defaults:
        with pytest.raises(tuner.InputError, match=f"tune_kernel: {name} is not supported"):
            tune(**defaults | {name: "something"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"restriction": []}, "unknown argument 'restriction'. Did you mean 'restrictions'"),
        ({"kernel_source": lambda p: ""}, "kernel_source: <function .* is not supported"),
        ({"kernel_source": "gone.cu"}, "gone.cu: cannot be read"),
        ({"lang": "Julia"}, "lang: 'Julia' is not supported"),
        ({"arguments": [X, 100]}, r"arguments\[1\]: the type int is not supported"),
        ({"answer": [None, None, None, X]}, r"answer\[3\]: arguments\[3\] is a scalar"),
        ({"answer": [None, X, None, 100]}, r"answer: has only inputs \(arg1\)"),
        ({"answer": [X]}, "answer: should be a list of 4"),
        ({"answer": [X[:5], None, None, None]}, r"answer\[0\]: has 5 values"),
        ({"tune_params": {"MODE": 1}}, r"tune_params\['MODE'\]: should be a list"),
        ({"tune_params": {"time": [1]}}, "each result has a 'time' too"),
        ({"problem_size": 1.5}, "problem_size: should have whole numbers"),
        ({"grid_div_y": ["mode"]}, "grid_div_y: unknown name 'mode'"),
        ({"block_size_names": ["threads"]}, "block_size_names: should have up to three of MODE"),
        ({"cmem_args": {"table": X}}, "cmem_args: is only for CUDA and HIP"),
        ({"compiler_options": "-O3"}, "compiler_options: should be like"),
        ({"metrics": {"rate": "1 / tim"}}, "Did you mean 'time'"),
        ({"metrics": {"rate": lambda p: 1 / p["tim"]}}, r"'rate'\]: raised KeyError.*mean 'time'"),
        ({"objective": "energy"}, "objective: 'energy' is not the time or a metric"),
        ({"objective_higher_is_better": True}, "does not rank"),
        ({"objective": "r", "metrics": {"r": "(1 + MODE) / time"}}, "does not rank"),
        ({"defines": {"MODE": 3}}, r"defines\['MODE'\]: is not supported"),
        ({"strategy": "nsga2"}, "strategy: 'nsga2' is not supported"),
        ({"strategy_options": {"popsize": 5}}, "strategy_options: popsize is not supported"),
        ({"strategy_options": {"max_fevals": 0}}, "max_fevals: should be a whole number"),
        ({"cache": "/nowhere/run"}, "cache: cannot write in /nowhere"),
    ],
)
def test_a_bad_argument_is_named(options, message):
    with pytest.raises(tuner.InputError, match=message):
        tune(**options)


PAIR = """float k(float *y, float *w, float *x) {
    for (int i = 1; i < 100; i++) { y[i] = 2 * x[i]; if (!MODE) w[i] = 3 * x[i]; }
    return 0;
}"""
tune_pair = partial(tune, kernel_name="k", kernel_source=PAIR, arguments=[0 * X, 0 * X, X])


@pytest.mark.slow
@pytest.mark.parametrize("first", [0 * X, 2 * X])
def test_an_output_that_holds_its_answer_must_still_be_written(first):
    results, _ = tune_pair(arguments=[first, 3 * X, X], answer=[2 * X, 3 * X, X])
    assert errors_of(results) == {0: "", 1: "wrong"}


@pytest.mark.slow
def test_a_baseline_that_does_nothing_is_no_reference():
    with pytest.raises(tuner.InputError, match="the baseline MODE=0 changes no array"):
        tune_pair(kernel_source=PAIR.replace("i < 100", "i < 100 * MODE"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "dtype", "error", "atol"),
    [("int", np.int32, "1 + MODE", 1), ("float", np.float32, "MODE * (i == 0) * 1e-5", 1e-7)],
)
def test_a_given_atol_means_what_it_does_in_allclose(kind, dtype, error, atol):
    source = f"void k({kind} *y) {{ for (int i = 0; i < 100; i++) y[i] = i + {error}; }}"
    call = {"kernel_source": source, "arguments": [np.ones(100, dtype)]}
    results, _ = tune_pair(**call, answer=[X], atol=atol)
    assert errors_of(results) == {0: "", 1: "wrong"}


@pytest.mark.slow
def test_an_infinite_scalar_is_passed_and_a_failing_metric_loses_no_result(tmp_path, capsys):
    source = "void k(float *y, float low) { *y = low < -3e38f && low == 2 * low ? 5 : MODE; }"
    call = {"kernel_source": source, "arguments": [np.zeros(1, "f"), np.float32(-np.inf)]}
    metrics = {"inverse": lambda p: 1 / p["MODE"]}
    results, _ = tune_pair(**call, answer=[[5], None], metrics=metrics, cache=tmp_path / "c")
    assert {each["MODE"]: each.get("inverse") for each in results} == {0: None, 1: 1}
    assert "metrics['inverse'] raised ZeroDivisionError" in capsys.readouterr().err
    assert len(json.loads((tmp_path / "c.json").read_text())["cache"]) == 2


def only_asserts(answer, result):
    assert np.allclose(answer[0], result[0])


@pytest.mark.slow
def test_a_verify_that_returns_nothing_is_told_so():
    with pytest.raises(tuner.TuningError, match=r"wrong: verify raised .* it returned None"):
        tune_pair(answer=[2 * X, None, None], verify=only_asserts, problem_size="MODE + 1")


@pytest.mark.slow
def test_defines_reach_the_kernel_and_a_rate_is_an_objective():
    results, _ = tune_pair(
        kernel_source="void k(T *y) { *y = TWICE + (SAME) + FOUR; }",
        arguments=[np.zeros(1, "f")],
        answer=[[5]],
        defines={"T": "float", "TWICE": lambda p: 2 * p["MODE"], "SAME": "MODE + 1", "FOUR": 4},
        metrics={"GFLOP/s": lambda p: 1e-6 / p["time"]},
        objective="GFLOP/s",
        objective_higher_is_better=True,
    )
    assert errors_of(results) == {0: "", 1: "wrong"}
