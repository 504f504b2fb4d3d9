"""`fleet dispatch` on sweeps: the module, the header, the JSON, and the servers' files."""

import json
import runpy
import subprocess
import sys
import warnings
from itertools import product
from pathlib import Path
from random import Random

import pytest

from tests.mangling import mangled_tree
from tests.sweeps import SHAPES, configs_at, sweep, time_of, write
from tuner import look_up
from tuner.core.errors import InputError

FORMAT_1 = Path(__file__).with_name("dispatch-format-1.json")


@pytest.fixture(autouse=True)
def card(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return sweep(tmp_path / "card.csv")


def table(name, head, rows):
    return write(Path(name), "\n".join([head, *(",".join(map(str, row)) for row in rows)]))


def test_the_module_gives_each_shapes_best_with_the_standard_library_alone(fleet, card):
    shown = fleet("dispatch", card, "--to", "rule.py").stdout
    assert all(words in shown for words in ["Held-out score", "Worst shape", "One more config"])
    program = f"import json, rule; print(json.dumps([rule.choose('card', **s) for s in {SHAPES}]))"
    output = subprocess.check_output([sys.executable, "-S", "-E", "-c", program])
    for shape, config in zip(SHAPES, json.loads(output), strict=True):
        times = (time_of(shape, each) for each in configs_at(shape))
        assert time_of(shape, config) == min(filter(None, times))


def test_the_module_flags_a_far_shape_and_refuses_a_wrong_one(fleet, card):
    fleet("dispatch", card, "--to", "rule.py")
    choose, is_far = map(runpy.run_path("rule.py").get, ["choose", "is_far"])
    assert choose("other", M=16, N=64) is choose("card", M=-1, N=64) is None
    assert [is_far("card", M=m, N=64) for m in (3, 4, 16384, 16385)] == [True, False, False, True]
    with pytest.raises(ValueError, match="CPU's model"):
        choose("cpu", M=16, N=64)
    with pytest.warns(UserWarning, match="far outside"):
        assert choose("card", M=10**9, N=64) == choose("card", M=4096, N=64)
    for shape in {"M": 1}, {"M": 1, "N": 1, "K": 1}, {"M": 1.5, "N": 1}:
        with pytest.raises(TypeError):
            choose("card", **shape)


@pytest.mark.slow
@pytest.mark.parametrize("language", ["c -std=c99", "c++"])
def test_the_header_the_module_and_the_json_agree_on_every_device(fleet, card, language):
    odd = "x\"* '\\ ??) é"
    devices = ["card", odd, "unknown"]
    other = sweep(Path(f"{odd}.csv"), knobs={"BLOCK": [16, 32], "MODE": ["row", "col"]})
    for suffix in "h", "py", "json":
        fleet("dispatch", card, other, "--to", f"rule.{suffix}")
    Path("main.c").write_text(
        '#include <stdio.h>\n#include "rule.h"\n#include "rule.h"\n'
        "int main(int count, char **words) { long long m, n;\n"
        'while (count && scanf("%lld %lld", &m, &n) == 2) {\n'
        "const fleet_sweep_config *c = fleet_sweep_choose(words[1], m, n);\n"
        'if (!c) puts("None");\n'
        'else printf("%lld %s %d\\n", c->knob_BLOCK, c->knob_MODE,'
        " fleet_sweep_is_far(words[1], m, n)); } return 0; }\n"
    )
    strict = "-Wall -Wextra -pedantic -Werror"
    subprocess.run(f"cc {strict} -x {language} main.c -o main".split(), check=True)
    choose = runpy.run_path("rule.py")["choose"]
    sizes = list(product([-1, 0, 1, 16, 63, 64, 65, 256, 1024, 4096, 2**40], repeat=2))
    for device in devices:
        given = "\n".join(f"{m} {n}" for m, n in sizes)
        lines = subprocess.check_output(["./main", device], input=given, text=True).splitlines()
        for (m, n), line in zip(sizes, lines, strict=True):
            match = look_up("rule.json", "sweep", device, {"M": m, "N": n})
            assert bool(match) == (device != "unknown" and min(m, n) >= 0)
            with warnings.catch_warnings(action="ignore"):
                assert choose(device, M=m, N=n) == (match and match.config)
            own = match and "{BLOCK} {MODE} {0:d}".format(match.verdict == "far", **match.config)
            assert line == str(own)


def test_a_workload_decides_the_one_config(fleet):
    rows = [(1, 1, 1), (1, 2, 3), (99, 1, 200), (99, 2, 100)]
    times = table("card.csv", "shape.M,knob.B,time_ms", rows)
    calls = table("calls.csv", "M,calls", [(1, 1000), (99, 1)])
    for more, best in ([], 2), (["--workload", calls], 1):
        (found,) = fleet.json("dispatch", times, "--configs", 1, *more)["dispatches"]
        assert [each["config"] for each in found["configs"]] == [{"B": best}]
        assert "2 shapes are too few" in found["notes"][0]


def test_a_variable_of_words_is_given_by_its_word(fleet):
    rows = [
        (m, t, b, 1 + ((t == "fp8") != b)) for m, t, b in product([1, 9], ["fp8", "bf16"], [0, 1])
    ]
    fleet("dispatch", table("card.csv", "shape.M,shape.T,knob.B,time_ms", rows), "--to", "rule.py")
    choose = runpy.run_path("rule.py")["choose"]
    assert [choose("card", M=5, T=t) for t in ("fp8", "bf16", "int4")] == [{"B": 1}, {"B": 0}, None]


def test_a_shape_at_which_nothing_works_has_no_answer_and_is_named(fleet):
    times = table("card.csv", "shape.M,knob.B,time_ms", [(1, 1, 1), (2, 1, ""), (3, 1, 1)])
    assert "such as M=2" in fleet("dispatch", times, "--to", "rule.json").stderr
    assert [bool(look_up("rule.json", "sweep", "card", {"M": m})) for m in (1, 2)] == [True, False]


def test_too_few_shapes_or_configs_say_what_to_do_and_write_nothing(fleet):
    one = sweep(Path("one.csv"), SHAPES[:1])
    assert "Add rows for more shapes" in fleet("dispatch", one, "--to", "a.py", status=2).stderr
    apart = table("apart.csv", "shape.M,knob.B,time_ms", [(1, 1, 1), (2, 2, 1)])
    assert (
        "--configs 2" in fleet("dispatch", apart, "--configs", 1, "--to", "a.py", status=1).stderr
    )
    assert not Path("a.py").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--to rule.txt", "does not show the format"),
        ("--to no/rule.py", "there is no folder"),
        ("--to rule.c", "a sweep has no source"),
        ("--within 0.9", "a ratio from 1 up"),
        ("--within nan", "a ratio from 1 up"),
        ("--configs 0", "--configs"),
        ("--device crad", "'card'"),
        ("--format vlm --to a", "'vllm'"),
        ("--format vllm --to a --with E=8", "needs BLOCK_SIZE_M"),
        ("--with E=8", "--with is for"),
        ("--release 1", "--release has its dispatch"),
    ],
)
def test_bad_options_are_refused(fleet, card, words, message):
    assert message in fleet("dispatch", card, *words.split(), status=2).stderr


def test_format_1_opens_and_a_newer_or_damaged_file_is_refused():
    match = look_up(FORMAT_1, "sweep", "card", {"M": 20, "N": 70})
    assert (match.config, match.verdict) == ({"BLOCK": 16, "MODE": "col"}, "dispatched")
    with pytest.raises(InputError, match="lacks N"):
        look_up(FORMAT_1, "sweep", "card", {"M": 20})
    document = json.loads(FORMAT_1.read_text())
    Path("newer.json").write_text(json.dumps(document | {"format": 2}))
    document["dispatches"][0]["rule"]["nodes"][0]["yes"] = 0  # A loop.
    Path("damaged.json").write_text(json.dumps(document))
    for file, message in ("newer.json", "newer"), ("damaged.json", "is not"):
        with pytest.raises(InputError, match=f"json: .*{message}"):
            look_up(file, "sweep", "card", {"M": 20, "N": 70})


def test_any_damage_to_the_json_gives_an_answer_or_a_clear_refusal():
    rng, document, refused = Random(0), json.loads(FORMAT_1.read_text()), 0
    (entry,) = document["dispatches"]
    for at in range(400):
        own = entry | {"rule": mangled_tree(entry["rule"], rng)} if at % 2 else entry
        whole = document | {"dispatches": [own]} if at % 2 else mangled_tree(document, rng)
        Path(file := f"{at}.json").write_text(json.dumps(whole, default=str))
        try:
            look_up(file, "sweep", "card", {"M": 20, "N": 70})
        except InputError:
            refused += 1
    assert 0 < refused < 400


def moe():
    head = "shape.TOKENS,shape.N,knob.BLOCK_M,knob.BLOCK_N,knob.num_warps,time_ms"
    cells = product([1, 16, 256, 4096], [512, 768], [16, 128])
    rows = [(m, n, b, 64, 4, 1 + ((m > 16) != (b > 16))) for m, n, b in cells]
    return table("NVIDIA H200 NVL.csv", head, rows)


def with_(words):
    every = f"M=TOKENS BLOCK_SIZE_K=128 GROUP_SIZE_M=1 {words}"
    return [part for word in every.split() for part in ("--with", word)]


@pytest.mark.parametrize(
    ("server", "words", "name"),
    [
        ("vllm", "E=8", "E=8,N=512,device_name=NVIDIA_H200.json"),
        (
            "vllm",
            "E=8 dtype=fp8_w8a8 block_shape=128x64",
            "E=8,N=512,device_name=NVIDIA_H200,dtype=fp8_w8a8,block_shape=[128,64].json",
        ),
        (
            "vllm",
            "K=96 block_shape=128x128",
            "N=512,K=96,device_name=NVIDIA_H200_NVL,dtype=fp8_w8a8,block_shape=[128,128].json",
        ),
        (
            "sglang",
            "E=8 triton=3.4.0 dtype=fp8_w8a8 block_shape=128x128",
            "configs/triton_3_4_0/"
            "E=8,N=512,device_name=NVIDIA_H200_NVL,dtype=fp8_w8a8,block_shape=[128, 128].json",
        ),
    ],
)
def test_a_servers_nearest_entry_is_the_rules_choice(fleet, server, words, name):
    fleet("dispatch", moe(), "--format", server, "--to", "out", *with_(words))
    fleet("dispatch", moe(), "--to", "rule.json")
    assert len(list(Path("out").rglob("*.json"))) == 2
    entries = {int(m): each for m, each in json.loads(Path("out", name).read_text()).items()}
    fixed = {"BLOCK_SIZE_N": 64, "BLOCK_SIZE_K": 128, "GROUP_SIZE_M": 1, "num_warps": 4}
    for m in [*range(1, 300), 10**6]:
        match = look_up("rule.json", "sweep", "NVIDIA H200 NVL", {"TOKENS": m, "N": 512})
        nearest = entries[min(entries, key=lambda key: abs(key - m))]
        assert nearest == {"BLOCK_SIZE_M": match.config["BLOCK_M"], **fixed}


def test_vllms_kernel_for_quantised_weights_gets_its_split_k(fleet):
    fleet("dispatch", moe(), "--format", "vllm", "--to", "out", *with_("E=8 dtype=int4_w4a16"))
    entries = json.loads(next(Path("out").iterdir()).read_text())
    assert {each["SPLIT_K"] for each in entries.values()} == {1}


@pytest.mark.parametrize(
    ("words", "message"),
    [("", "needs E"), ("E=8 dtype=../x", "should be a word"), ("E=eight", "or a number")],
)
def test_a_servers_file_needs_a_sound_name(fleet, words, message):
    done = fleet("dispatch", moe(), "--format", "vllm", "--to", "out", *with_(words), status=2)
    assert message in done.stderr
    assert not Path("out").exists()
