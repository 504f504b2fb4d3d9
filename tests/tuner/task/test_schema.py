import json
import tomllib

import pytest
from jsonschema import Draft202012Validator

from tests.support import ROOT, SCALE
from tuner.task.schema import task_schema

TASKS = [file for top in ("examples", "tests", "tuner") for file in (ROOT / top).rglob("task.toml")]
TASKS.remove(ROOT / "examples/sqlite-backend/task/task.toml")  # Its backend is not installed.


def flaws(text):
    return [e.message for e in Draft202012Validator(task_schema()).iter_errors(tomllib.loads(text))]


def test_every_task_of_the_project_meets_the_schema_that_the_command_prints(fleet):
    Draft202012Validator.check_schema(task_schema())
    assert json.loads(fleet("schema").stdout) == task_schema()
    assert len(TASKS) > 8
    assert [flaw for file in TASKS for flaw in flaws(file.read_text())] == []


@pytest.mark.parametrize(
    ("old", "new"),
    [("rules", "Rules"), ('"float32"', '"float"'), ("kernel.c", "kernel.C"), ("role", "rol")],
)
def test_an_editor_would_mark_a_mistake(old, new):
    assert flaws((SCALE / "task.toml").read_text().replace(old, new))
