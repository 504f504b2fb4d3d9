import json
import subprocess
import sys
from pathlib import Path

import pytest

from fleet.results.exports.plain import as_json
from tests.fleet.results.exports.winners import WINNER, like, of
from tuner import InputError, look_up


@pytest.fixture
def file(tuned, tmp_path):
    winners = [
        like(tuned, {"TILE": 1}, device="RTX 4090", shape={"N": 100}, backend="opencl"),
        like(tuned, {"TILE": 2}, device="RTX 4090", shape={"N": 100}, backend="cuda"),
        like(tuned, {"TILE": 3}, device="RTX 4090", shape={"N": 10_000}, backend="cuda"),
        like(tuned, {"TILE": 4}, device="gfx1151", shape={"N": 100, "PAD": 4}, backend="hip"),
    ]
    (file := tmp_path / "winners.json").write_text(as_json(of(*winners)))
    return file


def test_this_machines_winner_is_found_with_the_standard_library_alone(fleet, tuned, tmp_path):
    fleet("export", "--to", tmp_path / "w.json")
    script = (
        "import sys, tuner; print(tuner.look_up('w.json', 't', 'cpu', {'N': 100}).config);"
        "print(*{'numpy', 'redis', 'fleet', 'msgpack', 'pydantic', 'psutil'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed == f"{WINNER}\n\n"


def test_a_device_and_shape_give_their_winner(file):
    match = look_up(file, "t", "RTX 4090", {"N": 100, "PAD": 0})
    assert (match.flags, match.backend, match.exact) == (["-DTILE=2"], "cuda", True)
    assert look_up(file, "t", "RTX 4090", {"N": 100}, backend="opencl").config == {"TILE": 1}
    match.config.clear()
    assert look_up(file, "t", "RTX 4090", {"N": 100}).config == {"TILE": 2}


@pytest.mark.parametrize(
    ("device", "size", "tile"),
    [("RTX 4090", 2000, 3), ("RTX 4090", 500, 2), ("RTX 3090", 100, 2), ("gfx1151", 100, 4)],
)
def test_an_unknown_device_or_shape_is_a_miss_unless_the_nearest_is_asked_for(
    file, device, size, tile
):
    assert look_up(file, "t", device, {"N": size}) is None
    match = look_up(file, "t", device, {"N": size}, nearest=True)
    assert (match.config, match.exact) == ({"TILE": tile}, False)


@pytest.mark.parametrize(
    ("task", "shape", "message"),
    [
        ("T", {"N": 1}, "Did you mean 't'"),
        ("t", {"n": 1}, "Did you mean 'N'"),
        ("t", {}, "lacks N"),
    ],
)
def test_a_typo_is_an_error_and_not_a_miss(file, task, shape, message):
    with pytest.raises(InputError, match=message):
        look_up(file, task, "gfx1151", shape)


def test_a_changed_file_is_read_again_and_a_bad_one_is_named(file):
    assert look_up(file, "t", "RTX 4090", {"N": 100})
    text = file.read_text()
    file.write_text(text.replace("RTX 4090", "H100"), encoding="utf-16")
    assert look_up(file, "t", "H100", {"N": 100})
    newer = json.dumps(json.loads(text) | {"format": 2})
    for bad, message in (text[:200], "not an export"), ("[]", "not an export"), (newer, "newer"):
        file.write_text(bad)
        with pytest.raises(InputError, match=message):
            look_up(file, "t", "H100", {"N": 100})


def test_an_export_of_format_1_stays_readable():
    match = look_up(Path(__file__).with_name("format-1.json"), "gemm", "gfx1151", {"N": 100})
    assert match == (WINNER, "gfx1151", {"N": 100}, "hip", 0.25, "faster", "reference", True)
