"""The contract that every built-in strategy meets."""

import threading
import tracemalloc
from contextlib import closing
from random import Random

import pytest

from fleet.agent.agent import Agent
from fleet.agent.replayed import ReplayedHardware, submit_recorded
from fleet.api.simulate import simulate
from fleet.control.reader import FieldReader
from fleet.control.tasks import Terms
from fleet.field import open_field
from tests.recordings import LEGAL, cache, write
from tests.tuner.strategies.driver import Driver, space_of
from tuner.core.config import key_of
from tuner.interop.formats.results import read_recording
from tuner.interop.replay import RecordedKernel
from tuner.search.guidance import Ending
from tuner.space.values import Steps
from tuner.strategies.registry import BUILT_IN

KNOBS = {"A": [1, 2, 4, 8], "B": [8, 1, 4, 2], "C": ["x", "y", "z"], "D": [False, True]}
SPACE = space_of(KNOBS, "B <= A")
ODD_SPACES = {
    "one config": (space_of({"A": [3]}), 1),
    "none": (space_of({"A": [1, 2]}, "A > 2"), 0),
    "one knob": (space_of({"A": Steps(-1, 1, 0.25)}), 9),
    "text only": (space_of({"A": ["p", "q"], "B": list("rstu")}), 8),
    "mixed types": (space_of({"A": [1, 1.0, True, "1", 0], "B": [0, -4, 1e300]}), 15),
    "islands": (space_of({name: range(6) for name in "ABC"}, "A == B == C"), 6),
    "conditional": (
        space_of({"U": [1, 2, 3], "T": [4, 8], "M": [0, 1]}, "U < T - 1", T="M == 1", U="T > 0"),
        6,
    ),
}

pytestmark = pytest.mark.parametrize("name", BUILT_IN)


def cost(config):
    return 1 + Random(key_of(config)).random()


@pytest.fixture
def kernel(tmp_path):
    return RecordedKernel(read_recording(write(tmp_path / "r.json", cache())))


@pytest.mark.parametrize("ahead", [1, 7])
@pytest.mark.parametrize(
    "result", [cost, lambda c: None, lambda c: 1.0], ids=["varied", "all failing", "all equal"]
)
def test_the_space_is_exhausted_without_a_repeat(name, ahead, result):
    driver = Driver(name, SPACE, result)
    assert len(driver.run(ahead=ahead)) == 60
    assert driver.ask() is None


@pytest.mark.parametrize("kind", ODD_SPACES)
def test_an_unusual_space_is_exhausted_too(name, kind):
    space, size = ODD_SPACES[kind]
    assert len(Driver(name, space, cost).run(ahead=2)) == size


def test_one_seed_gives_one_order(name):
    first, again, other = (Driver(name, SPACE, cost, seed).run(40) for seed in (3, 3, 4))
    assert first == again
    assert (first == other) == (name in ("exhaustive", "dfs", "dp"))


def test_nothing_banned_is_proposed_until_the_ban_is_lifted(name):
    driver = Driver(name, SPACE, lambda config: 1 / config["A"])
    before = sum(config["A"] == 8 for config in driver.run(10))
    driver.banned = lambda config: config["A"] == 8
    assert len(driver.run(ahead=3)) == 36 + before
    driver.banned = lambda config: False
    assert len(driver.run()) == 60


def test_results_may_come_much_later_or_never(name):
    driver, rng, late = Driver(name, SPACE, cost), Random(0), []
    while driver.ask():
        late.append(driver.pending.pop())
        if rng.random() < 0.5:
            driver.tell(late.pop(rng.randrange(len(late))))
    assert len(driver.tried) == 60


def test_a_result_may_be_corrected(name):
    driver = Driver(name, SPACE, cost)
    tried, driver.cost = driver.run(20), lambda config: None
    for config in tried:
        driver.tell(config)
    assert len(driver.run()) == 60


def test_a_basin_is_searched_to_its_end_whatever_was_learnt_outside_it(name):
    driver = Driver(name, SPACE, cost)
    for config in SPACE.narrowed({"A": 8}).walk():
        driver.tell(config)
    for value, size in (2, 12), (4, 18):
        before = len(driver.tried)
        while driver.ask(SPACE.narrowed({"A": value})):
            driver.tell(driver.pending.pop())
        assert len(driver.tried) - before == size


@pytest.mark.parametrize(
    "space",
    [
        space_of({f"K{i}": range(10) for i in range(12)}, "K0 + K5 + K9 + K11 > 34", "K1 < K2"),
        space_of({"A": Steps(1, 10**9, 1), "B": Steps(0.001, 1, 0.001)}, "A * B > 900_000_000"),
    ],
    ids=["many knobs", "long ranges"],
)
def test_a_space_of_10_to_the_12_is_never_enumerated(name, space):
    driver = Driver(name, space, cost)
    tracemalloc.start()
    try:
        assert len(driver.run(8)) == 8
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_the_budget_is_obeyed_and_may_exceed_the_space(name, kernel):
    last = Ending.PROVEN if name in ("dfs", "dp") else "space exhausted"
    for budget, ending in (1, "budget spent"), (23, "budget spent"), (500, last):
        (box,) = simulate([kernel], Terms(budget, name))
        configs = {key_of(record.trial.config) for record in box.trials}
        assert (len(box.trials), len(configs)) == (min(budget, LEGAL),) * 2
        assert box.search.ending == ending


def test_the_time_is_obeyed(name, kernel):
    (box,) = simulate([kernel], Terms(500, name, time_s=40))
    assert (box.search.ending, box.winner is not None) == ("out of time", True)
    assert 30 < box.search.elapsed_s <= 40


def test_a_search_resumes_from_stored_trials(name, kernel):
    def run(budget):
        with closing(open_field(None)) as field:
            submit_recorded(field, kernel, Terms(budget, name))
            hardware = ReplayedHardware(kernel, "seat", speed=1e9)
            with closing(Agent(field, "a", hardware, threading.Event())) as agent:
                agent.run(until_idle=True, on_progress=lambda progress: None)
            (search,) = agent.results.values()
            return [key_of(r.trial.config) for r in FieldReader(field).log(search.subject.key)]

    first, same, more = run(15), run(15), run(30)
    assert first == same == more[:15]
    assert len(more) == len(set(more)) == 30
