"""Real agents that share a workload's trials and time among its shapes, in virtual time."""

import csv
import math
import threading
from collections import Counter
from contextlib import closing
from dataclasses import replace
from itertools import product
from statistics import mean
from types import SimpleNamespace

import pytest

from fleet.agent.job import Job
from fleet.agent.replayed import submit_recorded
from fleet.api.simulate import SimulatedBox, records_of, run_boxes, simulate, workload_scores
from fleet.control.actions import prioritise, set_run_state
from fleet.control.bans.store import BanStore
from fleet.control.tasks import Terms, submissions_of, submit
from fleet.field.codec import decode_all, encode, fetch_all
from fleet.field.records import BanText, Listing, RunState, Ticket, WinnerRecord
from fleet.policy import best_response
from tests.world import World
from tuner.core.config import key_of
from tuner.interop.formats.sweep import read_sweep
from tuner.interop.sweep_replay import SweptKernel

KNOBS = {"BM": [8, 16, 32, 64, 128], "BN": [8, 16, 32, 64, 128]}
SHAPES = [{"M": m, "N": n} for m, n in product([64, 256, 1024, 16384], [64, 1024, 16384])]
FIRST = {"BM": 8, "BN": 8}


def smooth(shape, config):
    """The best tile is the square root of the size."""
    apart = sum(abs(math.log2(config[f"B{axis}"] / shape[axis] ** 0.5)) for axis in "MN")
    return 0.1 * (1 + 0.3 * apart)


@pytest.fixture
def kernel(tmp_path):
    def make(calls=None, time=smooth, device="Card", shapes=SHAPES, cost_s=lambda shape: 1):
        with (path := tmp_path / f"{device}.csv").open("w", newline="") as file:
            rows = csv.writer(file)
            rows.writerow(["shape.M", "shape.N", "knob.BM", "knob.BN", "time_ms", "cost_s"])
            for shape, values in product(SHAPES, product(*KNOBS.values())):
                config = dict(zip(KNOBS, values, strict=True))
                rows.writerow([*shape.values(), *values, time(shape, config), cost_s(shape)])
        return SweptKernel(read_sweep(str(path)), list(zip(shapes, calls or [1] * 12)))  # noqa: B905

    return make


@pytest.fixture
def world(tmp_path):
    with closing(World(tmp_path)) as made:
        yield made


def total(trials, **terms):
    return Terms(trials, total=trials, **terms)


def tried(*boxes):
    """Each trial's shape and config, in order."""
    return [(boxes[0].shapes[r.search], r.trial.config) for r in records_of(boxes)]


def counts(*boxes):
    found = Counter(key_of(shape) for shape, _ in tried(*boxes))
    return [found[key_of(shape)] for shape in boxes[0].shapes.values()]


def finish(world, kernel, terms):
    box = SimulatedBox("box", kernel)
    run_boxes([box], terms, world.field, world.clock, threading.Event())
    return box


def trials_in(world, task="sweep"):
    """Each trial's time of day, shape and config."""
    bodies = (each.body for each in world.field.documents(f"{Listing.KIND}:{task}"))
    subjects = [each.subject for each in decode_all(Listing, bodies)]
    logs = ((subject, world.reader.log(subject.key)) for subject in subjects)
    return [(r.at, subject.shape, r.trial.config) for subject, log in logs for r in log]


@pytest.mark.parametrize(("boxes", "trials"), [(1, 12), (1, 31), (3, 12), (8, 13), (5, 31)])
def test_twins_spend_exactly_the_total_and_every_shape_gets_a_winner(kernel, boxes, trials):
    twins = simulate([kernel([10**k for k in range(12)])] * boxes, total(trials))
    assert len(set(map(key_of, tried(*twins)))) == len(tried(*twins)) == trials
    assert min(counts(*twins)) >= 1
    assert len(twins[0].winners) == len(SHAPES)


def test_a_shape_whose_configs_are_all_tried_has_nothing_left_to_gain(world, tmp_path, monkeypatch):
    rows = (
        f"{m},{16 << a},{m * (1 + 0.3 * abs(a - m % 6))}" for m in range(1, 21) for a in range(6)
    )
    (file := tmp_path / "few.csv").write_text("\n".join(["shape.M,knob.A,time_ms", *rows]))
    kernel = SweptKernel(read_sweep(str(file)), [({"M": m}, 1e4 / m**3) for m in range(1, 21)])
    published, summary = [], Job._summary
    monkeypatch.setattr(
        Job, "_summary", lambda job: published.append(summary(job)) or published[-1]
    )
    finish(world, kernel, total(1000))
    assert {each.expected_gain for each in published if each.tried == 6} == {0}


def test_a_shapes_only_trial_does_not_go_to_the_baseline(kernel):
    (box,) = simulate([kernel()], total(len(SHAPES)))
    assert FIRST not in [config for _, config in tried(box)[1:]]


@pytest.mark.parametrize("heavy", [0, 5, 10])
def test_trials_go_to_the_shape_that_is_called_most(kernel, heavy):
    calls = [1e4 if at == heavy else 1 for at in range(12)]
    (box,) = simulate([kernel(calls)], total(24))
    assert counts(box)[heavy] == max(counts(box)) >= 6


def test_trials_go_to_the_shape_that_takes_longest(kernel):
    (box,) = simulate([kernel(time=lambda s, c: smooth(s, c) * 1e3 ** (s == SHAPES[4]))], total(28))
    assert counts(box)[4] == max(counts(box)) >= 6


def test_a_shape_whose_trials_take_long_gets_fewer(kernel):
    def spent_on_first(cost_s):
        slow = kernel(shapes=SHAPES[4:6], cost_s=lambda s: cost_s if s == SHAPES[4] else 1)
        return counts(*simulate([slow], total(14)))[0]

    assert spent_on_first(300) < spent_on_first(1 / 300) - 2


def test_shapes_inform_each_other_unless_that_is_turned_off(kernel):
    def score(**terms):
        runs = (simulate([swept], total(36, seed=seed, **terms)) for seed in range(3))
        return mean(workload_scores(swept, boxes)[-1] for boxes in runs)

    swept = kernel()
    assert score() > score(settings={"model": {"peers": 0}}) + 0.05


def test_a_finished_device_informs_one_that_joins(kernel):
    first, second = kernel(), kernel(time=lambda s, c: 3 * smooth(s, c), device="Other")
    alone, joined = (simulate([second], total(12), after) for after in ([], [first]))
    assert workload_scores(second, joined)[-1] > 0.97 > workload_scores(second, alone)[-1] + 0.05


def test_no_trial_goes_to_the_baseline_and_the_gate_still_times_it(kernel):
    (box,) = simulate([kernel(shapes=SHAPES[7:])], total(10))
    assert {record.trial.strategy for record in box.trials} == {"model", "predicted"}
    assert [winner.baseline for winner in box.winners.values()] == [FIRST] * 5
    for key, shape in box.shapes.items():
        best = min(smooth(shape, config) for at, config in tried(box) if at == shape)
        assert box.winners[key].speedup == pytest.approx(max(1, smooth(shape, FIRST) / best), 0.05)


def test_a_baseline_that_fails_at_the_gate_gives_way_to_the_next_config(kernel):
    def time(shape, config):
        return None if config == FIRST else smooth(shape, config)

    (box,) = simulate([kernel(time=time, shapes=SHAPES[7:])], total(12))
    assert [winner.baseline for winner in box.winners.values()] == [{"BM": 8, "BN": 16}] * 5
    assert len(tried(box)) == 12


def test_a_shape_where_nothing_works_takes_few_trials_from_the_others(kernel):
    def time(shape, config):
        return None if shape == SHAPES[-1] else smooth(shape, config)

    (box,) = simulate([kernel(time=time)], total(40))
    assert len(box.winners) == 11
    assert counts(box)[-1] <= 8


def test_a_budget_holds_for_each_shape_beside_a_total(kernel):
    (box,) = simulate([kernel([1e6, *[1] * 11])], Terms(3, total=30))
    assert (max(counts(box)), sum(counts(box))) == (3, 30)


def test_without_a_total_every_shape_gets_its_budget(kernel):
    assert counts(*simulate([kernel([1e6, *[1] * 11])] * 2, Terms(3))) == [3] * 12


@pytest.mark.parametrize("boxes", [1, 3])
def test_the_time_holds_for_all_shapes_together_with_their_gates(kernel, boxes):
    twins = simulate([kernel([1e6, *[1] * 11])] * boxes, Terms(25, time_s=50))
    assert 35 < max(box.took_s for box in twins) <= 52
    assert len(twins[0].winners) == len(SHAPES)


def test_congestion_spreads_twins_over_shapes(kernel):
    def choose_shape(search, shapes):
        return best_response.choose_shape(search, [replace(each, twins=0) for each in shapes])

    def beside_a_twin(policy):
        swept = kernel([3**k for k in range(12)])
        records = records_of(simulate([swept] * 6, total(36), policy=policy))
        return len(records) - len({(round(record.at), record.search) for record in records})

    blind = SimpleNamespace(**{**vars(best_response), "choose_shape": choose_shape})
    assert beside_a_twin(best_response) < beside_a_twin(blind) - 2


@pytest.mark.parametrize(("boxes", "trials"), [(4, 24), (6, 24), (8, 24), (8, 32), (6, 36)])
def test_no_twin_waits_while_others_make_the_last_first_trials(kernel, boxes, trials):
    twins = simulate([kernel([10**k for k in range(12)])] * boxes, total(trials))
    assert len({round(record.at) for record in records_of(twins)}) == trials // boxes


def test_earlier_runs_count_and_nothing_is_measured_twice(world, kernel):
    before = tried(finish(world, kernel(shapes=SHAPES[:8]), total(20)))
    assert tried(finish(world, kernel([9] * 8, shapes=SHAPES[:8]), total(20))) == before
    box = finish(world, kernel(), total(30))
    assert tried(box)[:20] == before
    assert len(set(map(key_of, tried(box)))) == len(tried(box)) == 30
    assert len(box.winners) == len(SHAPES)


def test_new_shapes_past_the_total_get_the_gated_baseline_and_a_warning(world, kernel, caplog):
    finish(world, kernel(shapes=SHAPES[:8]), total(20))
    box = finish(world, kernel(), total(20))
    assert (len(tried(box)), len(box.winners)) == (20, len(SHAPES))
    assert "4 shapes without a trial" in caplog.text
    assert "at least 24" in caplog.text


def test_a_new_shape_alone_starts_from_its_predicted_best(world, kernel):
    finish(world, kernel(shapes=[*SHAPES[:7], *SHAPES[8:]]), total(120))
    box = finish(world, kernel(shapes=[SHAPES[7]]), Terms(2))
    assert [config for _, config in tried(box)] == [FIRST, {"BM": 32, "BN": 32}]


def test_a_ban_holds_for_every_shape_from_when_it_is_added(world, kernel):
    submit_recorded(world.field, swept := kernel(), total(70))
    ban = BanText("BM >= 32", "sweep", "why")
    world.run([swept], 110, {30: lambda: BanStore(world.field).add(ban)})
    assert any(config["BM"] >= 32 for _, _, config in trials_in(world))
    assert {config["BM"] for at, _, config in trials_in(world) if at > 32} == {8, 16}
    winners = [record.winner for record in fetch_all(world.field, WinnerRecord)]
    assert [winner.config["BM"] < 32 for winner in winners] == [True] * 12


def test_pauses_and_holds_stop_a_workload_and_use_none_of_its_time(world, kernel):
    submit_recorded(world.field, swept := kernel(), Terms(25, time_s=50))
    ticket = encode(Ticket("id", "box:box 0", "someone", "host", 1, "bench", 0))
    script = {
        10: lambda: set_run_state(world.field, "sweep", RunState.PAUSED),
        70: lambda: set_run_state(world.field, "sweep", RunState.ACTIVE),
        80: lambda: world.field.queue("box:box 0", "id", ticket, 60),
    }
    world.run([swept], 190, script)
    times = [at for at, _, _ in trials_in(world)]
    assert not [at for at in times if 13 < at < 70 or 83 < at < 139]
    assert 25 < len(times) <= 50
    assert len(fetch_all(world.field, WinnerRecord)) == len(SHAPES)


def submit_together(world, kernel, calls, terms):
    tasks = [kernel.task(name, SHAPES[:6], KNOBS) for name in calls]
    for task, run in zip(tasks, submissions_of([(task, terms) for task in tasks]), strict=True):
        submit(world.field, task, replace(run, calls=[calls[task.name]] * 6))


def test_tasks_share_one_total_by_their_calls(world, kernel):
    submit_together(world, swept := kernel(), {"a": 1, "b": 1e4}, total(36))
    world.run([swept] * 2, 50)
    light, heavy = (len(trials_in(world, name)) for name in "ab")
    assert light + heavy == 36
    assert 6 <= light <= 9
    assert len(fetch_all(world.field, WinnerRecord)) == 12


def test_a_priority_outranks_calls_and_leaves_the_others_their_first_trials(world, kernel):
    submit_together(world, swept := kernel(), {"a": 1, "b": 1e4}, total(36))
    prioritise(world.field, "a", None)
    world.run([swept], 70)
    assert [len(trials_in(world, name)) for name in "ab"] == [30, 6]
    assert len(fetch_all(world.field, WinnerRecord)) == 12


def test_a_cancelled_task_leaves_its_trials_to_the_others(world, kernel):
    submit_together(world, swept := kernel(), {"a": 1, "b": 1e4}, total(36))
    set_run_state(world.field, "b", RunState.CANCELLED)
    world.run([swept], 60)
    assert [len(trials_in(world, name)) for name in "ab"] == [36, 0]
