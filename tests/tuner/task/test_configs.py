"""A list of configs as a task's space."""

from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.properties import QUICK
from tests.python_tasks import write_python_task
from tuner.core.config import key_of
from tuner.core.errors import InputError
from tuner.space.one_of import OneOf
from tuner.space.space import Space
from tuner.task.file import load_task

LIST = "configs = [{ A = 8, B = 1 }, { A = 2, B = 4 }, { A = 8, B = 4 }]"
VALUES = [0, 1, 1.0, True, 7, "a"]


def task_with(tmp_path, top, knobs=""):
    return write_python_task(tmp_path / "t", top=top, knobs=knobs, signature="y, x, n, **knobs")


@QUICK
@given(st.lists(st.fixed_dictionaries(dict.fromkeys("ABC", st.sampled_from(VALUES))), min_size=1))
def test_the_space_is_exactly_the_list(configs):
    space = Space(dict.fromkeys("ABC", VALUES), [OneOf(configs, "the list", "t")], {})
    assert sorted(map(key_of, space.walk(Random(0)))) == sorted(set(map(key_of, configs)))


def test_a_list_combines_with_other_knobs_and_rules(tmp_path):
    task = load_task(task_with(tmp_path, f'{LIST}\nrules = ["A > B"]', "[knobs]\nC = [0, 1]"))
    configs = [tuple(each.values()) for each in task.space("python", {"N": 1000}).walk()]
    assert configs == [(8, 1, 0), (8, 1, 1), (8, 4, 0), (8, 4, 1)]


@pytest.mark.parametrize(
    ("top", "knobs", "message"),
    [
        ("configs = [{ A = 1 }, { A = 1, B = 2 }]", "", r"configs\[0\]: 'B' is missing"),
        (LIST, "[knobs]\nA = [8]", r"configs\[1\]: A = 2 is not among \[8\]"),
        ("configs = []", "", "configs: is empty"),
        ("configs = [{}]", "[knobs]\nA = [8]", r"configs\[0\]: is empty"),
        (f"{LIST}\nbaseline = {{ A = 2, B = 1 }}", "", "breaks the rule 'the list of configs'"),
    ],
)
def test_a_bad_list_is_refused(tmp_path, top, knobs, message):
    with pytest.raises(InputError, match=message):
        load_task(task_with(tmp_path, top, knobs))


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["auto", "evolve", "mcts", "anneal"])
def test_a_search_tries_the_list_and_nothing_else(fleet, tmp_path, strategy):
    fleet("tune", task_with(tmp_path, LIST), "--strategy", strategy)
    tried = sorted(tuple(each["config"].values()) for each in fleet.json("trials"))
    assert tried == [(2, 4), (8, 1), (8, 4)]
    assert '"require": []' in fleet("export", "--format", "json").stdout
