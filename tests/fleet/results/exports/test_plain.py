import csv
import io
import json
import shlex
import subprocess

import pytest

from fleet.control.releases import view_of
from fleet.core.version import VERSION
from fleet.results.exports.plain import as_csv, as_flags, as_hanzo
from tests.fleet.results.exports.winners import WINNER, like, of
from tests.support import write_task
from tui.views.winners import details
from tuner.core.errors import InputError


def test_json_says_where_each_winner_comes_from(fleet, tuned):
    document = fleet.json("export")
    assert (document["kind"], document["format"]) == ("fleet-export", 1)
    assert (document["fleet"], document["release"]) == (VERSION, None)
    for exported, listed in zip(document["winners"], fleet.json("winners"), strict=True):
        assert listed.items() <= exported.items()
        assert list(exported["config"].items()) == list(WINNER.items())
        assert exported["toolchain"] and exported["kernel"]
        assert exported["measured_at"] <= document["exported_at"]
        assert exported["defaults"] == {"PAD": 0}


@pytest.mark.slow
def test_a_release_is_exported_as_it_was(fleet, tuned, tmp_path):
    fleet("release", "--note", "first")
    before = fleet.json("export")["winners"]
    fleet("tune", write_task(tmp_path / "t", knobs="OTHER = [5]"))
    assert [each["config"] for each in fleet.json("export")["winners"]] == [{"OTHER": 5}]
    document = fleet.json("export", "--release", "1")
    assert (document["winners"], document["release"]["note"]) == (before, "first")
    t4 = fleet("export", "--release", "latest", "--format", "t4", "--shape", "N=100").stdout
    assert json.loads(t4)["results"][0]["configuration"] == WINNER


def test_flags_are_of_one_winner(fleet, tuned):
    assert fleet("export", "--format", "flags", "--shape", "N=100").stdout == "-DTILE=8 -DMODE=1\n"
    assert "Choose with NAME, --shape" in fleet("export", "--format", "flags", status=2).stderr


def test_flags_come_whole_through_a_shell(tuned):
    flags = as_flags(of(like(tuned, {"T": "unsigned int", "S": "$(x);", "B": True})))
    assert shlex.split(flags) == ["-DT=unsigned int", "-DS=$(x);", "-DB=1"]


def test_the_dashboard_shows_the_same_flags(tuned):
    winner = like(tuned, {"T": "unsigned int", "S": "x[/b]"})
    lines = ["".join(span.text for span in line) for line in details(view_of(winner), 200)]
    assert lines[lines.index("Flags") + 1] == as_flags(of(winner)).strip()


def test_flags_come_whole_through_xargs_which_a_warning_names(tuned, caplog):
    as_flags(of(like(tuned, {"A": -1.5})))
    assert caplog.text == ""
    config = {"T": "unsigned int", "S": "'a' \"b\" \\n * $(x)", "E": ""}
    line = as_flags(of(like(tuned, config)))
    printed = subprocess.check_output(["xargs", "printf", "%s\\n"], input=line, text=True)
    assert printed.splitlines() == [f"-D{name}={value}" for name, value in config.items()]
    assert "xargs cc" in caplog.text


@pytest.mark.parametrize("text", ["=1+1", "+1", "-a", "@SUM(A1)", " =1", "\t=1", "a;=1", "\uff1d1"])
def test_no_cell_of_the_csv_is_a_formula(tuned, text):
    written = as_csv(of(like(tuned, {"K": text, "SHIFT": -2}, device=text, task=text)))
    for delimiter in ",;\t":
        cells = [c for row in csv.reader(io.StringIO(written), delimiter=delimiter) for c in row]
        assert [c for c in cells if c.strip().startswith((*"=+-@", "\uff1d"))] in ([], ["-2"])
    [row] = csv.DictReader(io.StringIO(written))
    assert (row["K"].replace("'", ""), row["SHIFT"]) == (text, "-2")


def test_hanzos_file_has_three_columns_with_the_knobs_in_order(fleet, tuned, tmp_path):
    fleet("export", "--to", tmp_path / "CpuRuntime.tsv")
    lines = ["t\tn=100\tTILE=8,MODE=1", "t\tn=4000\tTILE=8,MODE=1"]
    assert (tmp_path / "CpuRuntime.tsv").read_text().splitlines() == lines


def test_what_hanzo_cannot_read_is_refused(tuned):
    with pytest.raises(InputError, match="T is 'float', and hanzo-kernel reads only integers"):
        as_hanzo(of(like(tuned, {"T": "float"})))
    with pytest.raises(InputError, match="Choose with --device"):
        as_hanzo(of(like(tuned, device="a"), like(tuned, device="b")))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--format", "JSON"], "Did you mean 'json'?"),
        (["T"], "Did you mean 't'?"),
        (["--shape", "n=100"], "Did you mean 'N'?"),
        (["--shape", "N=7"], "Choose from: N=100; N=4000"),
        (["--device", "gfx1151"], "no winner has 'gfx1151'"),
        (["--release", "4"], "has no release '4'"),
        (["--format", "flags"], "has room for one"),
    ],
)
def test_a_failed_export_says_why_and_leaves_the_old_file(fleet, tuned, tmp_path, words, message):
    (file := tmp_path / "winners.json").write_text("old")
    assert message in fleet("export", *words, "--to", file, status=2).stderr
    assert file.read_text() == "old"


def test_without_winners_nothing_is_written(fleet, tmp_path):
    for command in "export", "report":
        fleet(command, "--to", tmp_path / "out.json", status=1)
    assert not (tmp_path / "out.json").exists()


@pytest.mark.slow
def test_an_unchecked_winner_says_so_in_every_format_that_can(fleet, tmp_path):
    folder = write_task(tmp_path / "t", knobs="MODE = [0]")
    file = folder / "task.toml"
    file.write_text(file.read_text().replace("ref.py:ref", "baseline"))
    fleet("tune", folder)
    assert fleet.json("export")["winners"][0]["oracle"] == "baseline"
    assert "baseline's output" in fleet("export", "--format", "flags").stderr
    assert "baseline's output" in fleet("export", "--format", "header").stdout
    assert "unchecked" in fleet("report", "--to", "-").stdout


def test_a_dash_is_standard_output_and_not_a_file(fleet, tuned, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = "export", "--format", "csv"
    assert fleet(*words, "--to", "-").stdout == fleet(*words).stdout != ""
    assert fleet("export", "--to", "-").stdout.startswith("{")
    assert not (tmp_path / "-").exists()
