"""A workload in the dashboard: real agents on two sweeps, and then the real app."""

import re
import runpy
import threading
from contextlib import closing
from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from fleet.api.simulate import SimulatedBox, read_kernels, run_boxes
from fleet.control.bans.store import BanStore
from fleet.control.reader import FieldReader
from fleet.control.tasks import Terms
from fleet.core.clock import VirtualClock
from fleet.field import open_field
from fleet.field.base import Entry, Holder
from fleet.field.codec import encode, fetch_all, store
from fleet.field.records import BanText, Decision, Presence, Progress, WinnerRecord
from fleet.field.sqlite import EmbeddedField
from fleet.field.transfer import upload
from fleet.results.workload import workloads_of
from tests.support import wait_for
from tests.sweeps import SHAPES, sweep, write
from tests.tui.driver import dashboard, run
from tui import one_frame
from tui.data.edits import FieldEditor
from tui.data.frames import FrameReader
from tui.data.labels import labels_of, short_names
from tui.data.scopes import find
from tui.state import PANES
from tui.views.explorers import edges_of, why
from tuner.core.config import key_of
from tuner.core.trial import Verdict

SMALL, LARGE = {"M": 16, "N": 64}, {"M": 4096, "N": 1024}


@pytest.fixture
def tuned(server, tmp_path):
    """A Redis field in which two devices have finished a workload of six shapes."""
    rows = (f"{shape['M']},{shape['N']},{at + 1}\n" for at, shape in enumerate(SHAPES))
    workload = write(tmp_path / "calls.csv", "M,N,calls\n" + "".join(rows))
    kernels, _ = read_kernels([sweep(tmp_path / f"{n}.csv") for n in ("One", "Two")], (), workload)
    clock = VirtualClock()
    with closing(EmbeddedField(None, clock)) as own, closing(open_field(server.url)) as field:
        boxes = list(map(SimulatedBox, ["one", "two"], kernels))
        run_boxes(boxes, Terms(100, total=24), own, clock, threading.Event())
        upload(own, field)
        yield field


def agent_at(field, shape, *choices):
    (task,) = FieldReader(field).submissions()
    decisions = [Decision(task, at, None, *terms) for at, *terms in choices]
    box = Presence("a", "host", 1, "One", "", "searching", "", task, shape, choices=decisions)
    field.tick(Holder("a", "a", "a"), encode(box), ttl_s=3600)
    return box


def test_each_devices_curve_falls_from_the_time_before_to_the_time_now(tuned):
    (workload,) = FrameReader(tuned).read().totals.workloads
    summaries = workloads_of(FieldReader(tuned).snapshot())
    assert len(summaries) == 2
    for row, summary in zip(workload.devices, summaries, strict=True):
        assert row.summary.progress == summary.progress
        assert row.curve[0] == pytest.approx(summary.before_ms)
        assert row.curve[-1] == pytest.approx(summary.after_ms)
        assert all(later <= earlier + 1e-9 for earlier, later in pairwise(row.curve))
        assert len({round(each, 6) for each in row.curve}) > 2


def test_a_search_has_the_date_of_each_trial_that_was_the_best_so_far(tuned):
    reader = FieldReader(tuned)
    for search in reader.searches():
        log = list(reader.log(search.subject.key))
        assert search.bests == [(log[count - 1].at, cost) for count, cost in search.curve]


def test_a_frame_that_is_read_in_parts_and_kept_current_agrees_with_a_fresh_one(tuned, monkeypatch):
    def results(frame):
        return [(s.key, s.searches, s.winners, s.results) for s in frame.scopes.values()]

    def agree(**options):
        while (frame := reader.read(1, **options)).backlog:
            pass
        assert results(frame) == results(FrameReader(tuned).read())
        assert frame.totals.winners.views == FieldReader(tuned).winners()
        return frame

    monkeypatch.setattr("tui.data.scopes.ALWAYS_LISTED", 0)
    monkeypatch.setattr("tui.data.frames.QUICK_TOTALS_S", 1e9)
    reader = FrameReader(tuned)
    assert not reader.read(1).ready
    first = agree()
    search = fetch_all(tuned, Progress)[0]
    store(tuned, search.subject.key, replace(search, tried=99))
    renewed = agree().scopes
    assert [scope for key, scope in renewed.items() if scope is not first.scopes[key]] == [
        renewed[first.scope_of(search.subject).key]
    ]
    BanStore(tuned).add(BanText("BLOCK == 64", search.subject.task, "why"))
    left = agree().totals.winners
    assert 0 < len(left.views) < len(first.totals.winners.views)
    tuned.drop(WinnerRecord.KIND, left.keys[0])
    assert agree(everything=True).totals.winners.keys == left.keys[1:]


def test_an_event_names_the_shape_and_the_config_and_a_tie_is_no_new_winner(tuned):
    events = FrameReader(tuned).read().events
    views = FieldReader(tuned).winners()
    assert {view.winner.verdict for view in views} == set(Verdict)
    for view in views:
        shape, config = "M={M} N={N}:".format(**view.subject.shape), view.winner.config
        (event,) = (e for e in events if shape in e.text and f"on {view.subject.device}" in e.text)
        assert event.text.endswith("BLOCK={BLOCK} MODE={MODE}".format(**config))
        assert event.kind == ("tie" if view.winner.verdict is Verdict.TIED else "new winner")


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        ((0.05, 0, 0.01), "pays most: 2.0x the next, M=4096 N=1024"),
        ((0.24, 0.16, 0.01), "a twin is on M=4096 N=1024, worth 2.4x as much"),
        ((0.12, 0, 0.05), "too slow to switch to M=4096 N=1024, worth 1.2x as much"),
        ((0.1, 0, 0), "pays about as much as M=4096 N=1024"),
    ],
)
def test_an_agents_reason_compares_its_shape_with_the_best_other(tuned, other, reason):
    box = agent_at(tuned, SMALL, (SMALL, 0.1, 0, 0), (LARGE, *other))
    assert why(box, FrameReader(tuned).read()) == reason


@pytest.mark.parametrize("size", [(60, 18), (80, 24), (99, 33), (130, 32), (160, 48)])
def test_every_view_of_a_workload_fills_any_size_exactly(tuned, size):
    agent_at(tuned, SMALL, (SMALL, 0.1, 0, 0), (LARGE, 0.05, 0, 0))
    for view in PANES:
        lines = one_frame(tuned, view, *size).splitlines()
        assert (len(lines), {cell_len(line) for line in lines[1:]}) == (size[1], {size[0]})
        assert lines[-1].startswith("╰")


def test_the_map_has_the_agent_at_its_shape_and_device(tuned):
    agent_at(tuned, SMALL)
    one, two = (
        next(line for line in one_frame(tuned, "workload", 80, 24).splitlines() if start in line)
        for start in ("│ One ", "│ Two ")
    )
    assert (one.split()[2:-1], two.split()[2:-1]) == ([*"✓✓✓✓✓●"], [*"✓✓✓✓✓✓"])


@given(st.integers(0, 5000), st.integers(20, 400))
def test_the_maps_columns_hold_every_shape_once(shapes, width):
    edges = edges_of(shapes, width)
    assert (edges[0], edges[-1], len(edges) - 1) == (0, shapes, min(shapes, width))
    assert all(start < end for start, end in pairwise(edges))


@given(st.lists(st.dictionaries(st.sampled_from("ABCDEFG"), st.integers(0, 3)), unique_by=key_of))
def test_labels_tell_any_shapes_apart(shapes):
    labels = labels_of(shapes)
    assert len({each.brief for each in labels}) == len(shapes)
    assert len({each.text for each in labels}) == len(shapes)


@given(st.sets(st.from_regex(r"[ab](\.[ab])?(\.[ab]00000)?", fullmatch=True)))
def test_short_names_tell_any_tasks_apart(names):
    assert len(set(short_names(names).values())) == len(names)


def test_a_label_has_the_default_that_other_shapes_replace(fleet, tmp_path):
    workload = write(tmp_path / "w.csv", "M,N,K,TYPE\n1,64,256,\n8,64,256,Q4_K\n")
    fleet("submit", "qmatmul", "--workload", workload)
    text = fleet("tui", "--once", "--view", "workload").stdout
    assert "▌M=1 TYPE=Q4_0 " in text and " M=8 TYPE=Q4_K " in text


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("m=16 N=64", [(16, 64)]),
        ("256x1024", [(256, 1024)]),
        ("sweep 40", [(4096, 64), (4096, 1024)]),
        ("1 64", [(16, 64)]),
        ("96", []),
    ],
)
def test_typed_words_find_shapes(tuned, text, found):
    scopes = list(FrameReader(tuned).read().scopes.values())
    assert [tuple(each.shape.values()) for each in find(scopes, text)] == found


@pytest.mark.slow
@run
async def test_a_shape_is_picked_by_typing_and_leads_to_its_basins_and_trials(tuned):
    async with dashboard(tuned.name, (80, 24)) as user:
        await user.sees("✓ done")
        await user.press("tab", "enter")
        await user.sees("[0 Workload]", "6 shapes on One")
        assert "M=4096 N=1024" in user.chosen()
        await user.press("d", "t", *"256 64", "enter")
        await user.sees("6 shapes on Two")
        assert "M=256 N=64" in user.chosen()
        await user.press("enter")
        await user.sees("M=256 N=64 on Two", "across BLOCK")
        await user.press("enter")
        await user.sees("[4 Trials]", "M=256 N=64 on Two", "✓ ok")
        await user.press("escape", "escape", "escape")
        await user.sees("[0 Workload]")
        assert "M=256 N=64" in user.chosen()
        user.burst("3:4096x64")
        await user.sees("Go to sweep M=4096 N=64")
        await user.press("enter")
        await user.until(lambda: "Go to" not in user.screen and "4096" in user.chosen())
        assert user.app.state.cursors["winners"].item.subject.shape == {"M": 4096, "N": 64}
        assert "BLOCK=64 MODE=col" in user.chosen()


@pytest.mark.slow
@pytest.mark.parametrize("size", [(60, 18), (80, 24)])
@run
async def test_the_ban_preview_leads_with_totals_and_enter_goes_to_an_empty_field(
    tuned, size, monkeypatch
):
    monkeypatch.setattr("tui.data.edits.COUNTING_S", 600)
    closed = [view for view in FieldReader(tuned).winners() if view.winner.config["BLOCK"] < 256]
    async with dashboard(tuned.name, size, view="bans") as user:
        await user.sees("No bans")
        await user.press("b", *"BLOCK < 256")
        await user.sees("✓ It closes 24 of 36", f"! It withdraws {len(closed)} winners", " more.")
        assert user.screen.index("It closes") < user.screen.index("It withdraws")
        await user.sees("Rule    BLOCK", "Esc cancels")
        await user.press("enter", *"why")
        await user.sees("Reason  why")
        assert not BanStore(tuned).bans()
        await user.press("enter")
        await user.sees("Banned BLOCK < 256")


def test_a_preview_that_runs_out_of_time_says_so_and_still_has_every_winner(tuned, monkeypatch):
    monkeypatch.setattr("tui.data.edits.COUNTING_S", -1)
    form = {"where": "BLOCK < 256", "reason": "", "task": "sweep", "device": "", "shape": ""}
    (_, totals), (_, winners), *_ = FieldEditor(tuned).preview(form, None)
    assert "by a sample" in totals and totals.endswith("over 6 shapes (counted at 1).")
    assert winners == "It withdraws 12 winners, on One, Two."


@pytest.mark.slow
def test_each_shape_shows_the_config_that_the_dispatch_gives_it(fleet, tuned, tmp_path):
    replay = "--replay", tmp_path / "One.csv", "--workload", tmp_path / "calls.csv", "--speed", 1000
    agent = fleet.start("agent", "--box", "a", *replay, FLEET_URL=tuned.name)
    wait_for(lambda: "replays" in agent.log.read_text())
    to = "--configs", 2, "--to", tmp_path / "d.py"
    fleet("dispatch", "sweep", "--device", "One", *to, FLEET_URL=tuned.name)
    module = runpy.run_path(str(tmp_path / "d.py"))
    (workload,) = FrameReader(tuned).read().totals.workloads
    dispatch, text = workload.devices[0].dispatches["sweep"], one_frame(tuned, "workload", 160, 48)
    for shape in SHAPES:
        number, config = dispatch.serving(shape)
        assert config == module["choose"]("One", **shape)
        row = next(r for r in text.splitlines() if r[3:].startswith("M={M} N={N} ".format(**shape)))
        assert f" #{number} " in row
    assert {dispatch.serving(shape)[0] for shape in SHAPES} == {0, 1}
    first, second = (each.config for each in dispatch.chooser.rule.variants)
    assert first["MODE"] == second["MODE"]
    assert f"│ #0 BLOCK={first['BLOCK']}  " in text and f"│ #1 BLOCK={second['BLOCK']}  " in text
    BanStore(tuned).add(BanText("BLOCK == 16", "sweep", "why"))
    assert "(old)" in one_frame(tuned, "workload", 160, 48)


@pytest.mark.slow
def test_imported_trials_are_listed_without_a_task_and_inactive_knobs_are_dashes(fleet, tmp_path):
    rows = "shape.M,knob.MODE,knob.PAD,time_ms\n8,0,,2.0\n8,1,4,1.0\n"
    fleet("import", write(tmp_path / "Card.csv", rows))
    text = fleet("tui", "--once", "--view", "trials").stdout
    listed = sorted(line.split()[-7:-1] for line in text.splitlines() if "✓ ok" in line)
    assert listed == [
        ["1.00", "ms", "100%", "imported", "1", "4"],
        ["2.00", "ms", "50%", "imported", "0", "-"],
    ]


def test_trials_shows_the_drift_that_makes_a_shorter_time_slower(tuned):
    search = FieldReader(tuned).searches()[0]
    record = next(FieldReader(tuned).log(key := search.subject.key))
    best_ms = search.best.time_ms
    trial = replace(record.trial, figures={"time_ms": 0.8 * best_ms}, drift=0.5)
    entry = Entry("new", key, key_of(trial.config), encode(replace(record, id="new", trial=trial)))
    tuned.append([entry])
    text = one_frame(tuned, "trials", 80, 24)
    assert "Time ÷ Drift" in text
    assert re.search(r"0\.50 +62%", text)


@pytest.mark.slow
@run
async def test_esc_leads_back_to_the_workload_from_any_tab(tuned):
    async with dashboard(tuned.name, (80, 24), view="workload") as user:
        await user.sees("6 shapes on One")
        await user.press("j")
        chosen = user.chosen()
        for keys in ["enter", "4"], ["3", "5"]:
            await user.press(*keys, "escape")
            assert "[0 Workload]" in user.screen and user.chosen() == chosen


def test_only_a_captured_tasks_name_is_shortened():
    names = ["llama3.1-8b", "add.float32.3fa1c0", "mm.float16.09daeb", "mm.bfloat16.4f09c2"]
    assert [*short_names(names).values()] == ["llama3.1-8b", "add", "mm.float16", "mm.bfloat16"]


@pytest.mark.slow
@run
async def test_a_filter_counts_the_shapes_that_it_leaves(tuned):
    async with dashboard(tuned.name, (80, 24), view="workload") as user:
        await user.sees("6 shapes on One")
        await user.press("/", *"M=16")
        await user.sees("2 of 6 shapes on One")


@pytest.mark.slow
@run
async def test_the_picker_says_what_is_imported_and_that_a_field_is_empty(server, fleet, tmp_path):
    async with dashboard(server.url, (80, 24)) as user:
        await user.sees("No boxes")
        await user.press("t")
        await user.sees("Go to a task", "No tasks")
        rows = "shape.M,knob.MODE,time_ms\n8,0,2.0\n8,1,1.0\n"
        fleet("import", write(tmp_path / "Card.csv", rows), FLEET_URL=server.url)
        await user.sees("M=8")
        assert user.chosen().split()[2:-1] == ["M=8", "imported"]


def test_trials_asks_for_an_agent_only_if_there_is_none(server, fleet):
    fleet("submit", "gemm", FLEET_URL=server.url)
    with closing(open_field(server.url)) as field:
        assert "fleet agent" in one_frame(field, "trials", 80, 24)
        agent_at(field, SMALL)
        assert "Nothing has been tried at this shape" in one_frame(field, "trials", 80, 24)


@pytest.mark.parametrize(("view", "width"), [("fleet", 60), ("field", 63)])
def test_a_column_of_bare_sizes_is_headed_by_their_names(tuned, view, width):
    agent_at(tuned, LARGE, (LARGE, 0.1, 0, 0), (SMALL, 0.05, 0, 0))
    lines = one_frame(tuned, view, width, 24).splitlines()
    heading, row = next(pair for pair in pairwise(lines) if "│  Box " in pair[0])
    assert heading.index("M×N") == row.index("4096×1024")


def test_the_latest_workload_is_shown_and_the_others_are_counted(tuned, fleet, tmp_path):
    assert "more" not in one_frame(tuned, "workload", 80, 24)
    workload = write(tmp_path / "w.csv", "M,N,K\n1,64,64\n8,64,64\n")
    fleet("submit", "gemm", "--workload", workload, FLEET_URL=tuned.name)
    assert "Workload sweep  1 more: press t" in one_frame(tuned, "workload", 80, 24)


def test_a_device_is_marked_if_a_winner_was_timed_under_load(tuned):
    record = next(r for r in fetch_all(tuned, WinnerRecord) if r.subject.device == "Two")
    store(tuned, record.subject.key, replace(record, winner=replace(record.winner, admitted=True)))
    lines = one_frame(tuned, "workload", 160, 48).splitlines()
    assert [line.split()[1] for line in lines if "under load" in line] == ["Two"]
