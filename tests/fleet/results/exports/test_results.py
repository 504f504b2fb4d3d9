"""Kernel Tuner itself, and its copy of the T4 schema, judge these files."""

import json
import re
from collections import Counter
from importlib.resources import files

import jsonschema
import kernel_tuner
import pytest

from fleet.field import open_field
from fleet.results.exports import results
from fleet.results.exports.selection import WinnerFilter, select
from tests.fleet.results.exports.winners import WINNER
from tests.support import write_task


def exported(fleet, tmp_path, form):
    fleet("export", "--format", form, "--shape", "N=100", "--to", file := tmp_path / "out.json")
    return file


def replayed(file):
    head = json.loads(file.read_text())
    results, about = kernel_tuner.tune_kernel(
        head["kernel_name"],
        "void k() {}",
        tuple(head["problem_size"]),
        [],
        head["tune_params"],
        lang="C",
        cache=str(file),
        simulation_mode=True,
        quiet=True,
    )
    return results, {name: about["best_config"][name] for name in WINNER}


def test_t4_meets_its_schema_and_has_the_failures(fleet, tuned, tmp_path):
    document = json.loads(exported(fleet, tmp_path, "t4").read_text())
    schema = files(kernel_tuner).joinpath("schema/T4/1.0.0/results-schema.json").read_text()
    jsonschema.validate(document, json.loads(schema))
    kinds = Counter(each["invalidity"] for each in document["results"])
    assert kinds == {"correct": 4, "correctness": 1, "compile": 1}
    assert document["results"][0]["configuration"] == WINNER


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_kernel_tuner_replays_the_cache_and_finds_the_winner(fleet, tuned, tmp_path):
    results, best = replayed(exported(fleet, tmp_path, "kernel-tuner"))
    assert (len(results), best) == (8, WINNER)
    assert sum(isinstance(each["time"], float) for each in results) == 4


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_space_too_large_for_a_cache_keeps_its_best(tuned, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(results, "MAX_ENTRIES", 4)
    field = open_field(None)
    text = results.as_kernel_tuner(field, select(field, WinnerFilter(shape={"N": 100})))
    field.close()
    (file := tmp_path / "out.json").write_text(text)
    found, best = replayed(file)
    assert (len(found), best) == (4, WINNER)
    assert "2 trials are left out" in caplog.text


@pytest.mark.parametrize("form", ["t4", "kernel-tuner"])
def test_an_export_imports_as_the_trials_that_it_came_from(fleet, tuned, tmp_path, form):
    own = [each for each in fleet.json("trials") if each["shape"] == {"N": 100}]
    summary = fleet.json("import", exported(fleet, tmp_path, form), "--task", "copy")
    assert (summary["device"], summary["shape"]) == (own[0]["device"], {"N": 100})
    copies = {json.dumps(t["config"], sort_keys=True): t for t in fleet.json("trials", "copy")}
    assert len(copies) == len(own) == 6
    for trial in own:
        copy = copies[json.dumps(trial["config"], sort_keys=True)]
        time_ms = trial["time_ms"] / trial["drift"] if trial["status"] == "ok" else None
        assert copy["time_ms"] == pytest.approx(time_ms)


@pytest.mark.slow
def test_t4_does_not_call_correct_what_only_matches_the_baseline(fleet, tmp_path):
    task = write_task(tmp_path / "t", shapes="[{ N = 100 }]")
    text = (task / "task.toml").read_text()
    (task / "task.toml").write_text(re.sub(r'reference = ".*"', 'reference = "baseline"', text))
    fleet("tune", task, "--budget", 1)
    (result,) = json.loads((file := exported(fleet, tmp_path, "t4")).read_text())["results"]
    assert (result["correctness"], result["oracle"]) == (0, "baseline")
    assert fleet.json("import", file)["statuses"] == {"ok": 1}


def test_a_shape_whose_winner_is_banned_is_not_left_out_silently(fleet, tuned):
    fleet("bans", "add", "MODE == 1", "--task", "t", "--shape", "N=100", "--reason", "no", "--yes")
    assert re.search(r"t N=100 on .* has no winner now", fleet("export").stderr)
    assert "no winner" not in fleet("export", "--shape", "N=4000").stderr
