"""Every header here is compiled, and what the program prints is the test."""

import shlex
import subprocess

import pytest

from fleet.results.exports.header import as_header
from tests.fleet.results.exports.winners import like, of
from tests.support import QUICK_FLAGS, ROOT, needs

STRICT = "-Wall", "-Wextra", "-Wundef", "-pedantic", "-Werror"
KNOBS = 'printf("%d %s", TILE, FLEET_DEVICE_NAME);'


@pytest.fixture
def run(tuned, tmp_path):
    winners = [
        like(tuned, {"TILE": 1}, device="gfx1151", shape={"N": 100}),
        like(tuned, {"TILE": 2}, device="gfx1151", shape={"N": 200}),
        like(tuned, {"TILE": 3}, device="gfx1151", shape={"N": 200, "PAD": 4}),
        like(tuned, {"TILE": 4, "T": "unsigned int"}, device='Café "9" ??/ */', shape={"N": 100}),
        like(tuned, {"TILE": 5}, device="A-100", shape={"N": 100}),
        like(tuned, {"TILE": 6}, device="A 100", shape={"N": 100}),
        like(tuned, {"RATE": 0.5}, task="other-one", device="gfx1151", shape={"N": 100}),
    ]
    (tmp_path / "winners.h").write_text(as_header(of(*winners)))

    def run(body, *macros, compiler=("cc", "-std=c99")):
        includes = '#include <stdio.h>\n#include "winners.h"\n#include "winners.h"\n'
        (tmp_path / "main.c").write_text(f"{includes}int main(void) {{\n{body}\n}}\n")
        build = [*compiler, *STRICT, *(f"-DFLEET_{each}" for each in macros), "main.c"]
        built = subprocess.run(build, cwd=tmp_path, capture_output=True, text=True)
        return built.stderr or subprocess.check_output([tmp_path / "a.out"], text=True)

    return run


def test_the_compiler_selects_by_device_and_shape(run):
    assert run(KNOBS, "TASK_T", "DEVICE_GFX1151", "N=100") == "1 gfx1151"
    assert run(KNOBS, "TASK_T", "DEVICE_GFX1151", "N=200", "PAD=0") == "2 gfx1151"
    assert run(KNOBS, "TASK_T", "DEVICE_GFX1151", "N=200", "PAD=4") == "3 gfx1151"
    assert run(KNOBS, "TASK_T", "DEVICE_CAFE_9", "N=100") == '4 Café "9" ??/ */'
    assert run('printf("%g", RATE);', "TASK_OTHER_ONE", "DEVICE_GFX1151", "N=100") == "0.5"


@pytest.mark.parametrize(
    "macros", [("DEVICE_GFX1151", "N=101"), ("DEVICE_H100", "N=100"), ("DEVICE_A_100", "N=100"), ()]
)
def test_an_unknown_or_ambiguous_device_or_shape_is_an_error_unless_a_miss_is_allowed(run, macros):
    assert "t has no winner for this device and shape" in run("", "TASK_T", *macros)
    assert run('printf("%d", FLEET_MISS);', "TASK_T", "ALLOW_MISS", *macros) == "1"


@pytest.mark.parametrize("compiler", [("cc", "-std=c99"), ("c++", "-xc++", "-std=c++11")])
def test_the_program_selects_when_it_runs(run, compiler):
    needs(compiler[0], "--version")
    body = """
    printf("%lld ", fleet_t("A 100", 100, 0)->knob_TILE);
    printf("%s ", fleet_t("gfx1151", 200, 4)->flags);
    printf("%d%d%d", !fleet_t("gfx115", 100, 0), !fleet_t("gfx1151", 7, 0), !fleet_t(0, 100, 0));
    """
    assert run(body, compiler=compiler) == "6 -DTILE=3 111"


@pytest.mark.parametrize("compiler", [("cc", "-std=c99"), ("c++", "-xc++", "-std=c++11")])
def test_every_value_survives(tuned, tmp_path, compiler):
    needs(compiler[0], "--version")
    texts = ["src/*.c", "http://h/x", "a/*b*/c", "it's", '5"', "C:\\u\\", "??/", "## a", "\u00bd"]
    tokens = {"T": "unsigned int", "URL": '"http://h/??!"', "SUM": "(8/2 + '/')", "device": 1}
    config = {f"K{at}": text for at, text in enumerate(texts)} | tokens
    winners = like(tuned, config, device="d"), like(tuned, task="later", device="d")
    (tmp_path / "winners.h").write_text(as_header(of(*winners)))
    body = "".join(f"puts(K{at}); puts(w->knob_K{at});" for at in range(len(texts)))
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "winners.h"\n'
        'int main(void) { const fleet_t_winner *w = fleet_t("d", FLEET_N, 0);'
        f'{body} printf("%s %u\\n", URL, (T)SUM); puts(w->flags); }}\n'
    )
    chosen = "-DFLEET_TASK_T", "-DFLEET_DEVICE_D", f"-DFLEET_N={winners[0].subject.shape['N']}"
    subprocess.run([*compiler, *STRICT, *chosen, "main.c"], cwd=tmp_path, check=True)
    *lines, pasted, flags = subprocess.check_output([tmp_path / "a.out"], text=True).splitlines()
    assert lines[::2] == lines[1::2] == texts
    assert pasted == "http://h/??! 51"
    assert shlex.split(flags) == [f"-D{name}={value}" for name, value in config.items()]


@pytest.mark.slow
def test_the_example_goes_from_a_kernel_to_a_program(fleet, tmp_path):
    script = ROOT / "examples" / "blur" / "run.sh"
    printed = fleet.shell(f"{script} --budget 4 {' '.join(QUICK_FLAGS)}", tmp_path).stdout
    [winner] = fleet.json("winners")
    assert all(f" {k}={int(v)}" in printed.splitlines()[-2] for k, v in winner["config"].items())
