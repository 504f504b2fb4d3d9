"""By keys and clicks, against a real Redis."""

import json
import os
import select
import subprocess
import sys
import time
from dataclasses import replace

import pytest
from textual.events import Key

from fleet.control.bans.store import BanStore
from fleet.control.reader import FieldReader
from fleet.field.base import Holder
from fleet.field.codec import encode
from fleet.field.records import Presence
from tests.recordings import cache, write
from tests.support import COMMAND, DOUBLE, blocks_at, edit, wait_for, write_task
from tests.tui.driver import dashboard, run
from tui.actions import ACTIONS
from tui.board import PANES
from tui.data.desk import Desk
from tui.form import TYPING_PAUSE_S


def standing(field):
    return [ban.text.where for ban in BanStore(field).bans() if not ban.lifted]


@run
async def test_it_follows_a_search_live_and_outlasts_the_field(fleet, server, reader, tmp_path):
    body = f"burn(MODE == 1 ? 0.01 : 8); {blocks_at(2, tmp_path)} {DOUBLE}"
    folder = write_task(tmp_path / "t", body, name="g[m=6]", tables="[limits]\nrun = 600")
    async with dashboard(server.url, (80, 24)) as person:
        await person.sees("fleet agent --box NAME", "fleet submit gemm")
        fleet.start("submit", folder, "--strategy", "exhaustive")
        agent = fleet.start("agent", "--box", "x[/foo]")
        await person.sees("x[/foo]", "g[m=6]", "searching", "2/3", "MODE=2", "1/1 working")
        await person.press("p")
        await person.sees("‖ paused", "box paused")
        (tmp_path / "block").unlink()
        await person.press("p")
        await person.sees("3/3", "done", "new winner", "idle")
        server.kill()
        await person.sees("s old. Reconnecting", "x[/foo]")
        server.start()
        await person.until(lambda: "Reconnecting" not in person.screen)
        agent.kill()
        await person.sees("✗ lost", "silent for", "box lost")
        await person.press("q")
        assert person.app.return_code == 0


@run
async def test_a_ban_typed_in_the_form_keeps_a_running_agent_out(fleet, server, reader, tmp_path):
    knobs = {"block": [8, 16], "tile": [1, 2], "unroll": [1], "pad": list(range(500))}
    path = write(tmp_path / "r.json", cache(lambda c: 1 + c["pad"] / 99, knobs))
    fleet.start(
        "agent",
        "--box",
        "a",
        "--replay",
        path,
        "--speed",
        30,
        "--budget",
        2000,
        "--strategy",
        "random",
    )
    async with dashboard(server.url, view="field") as person:
        await person.sees("across block", "●")
        await person.press("g", "h", "b")
        await person.sees("block == 8 and tile == 1", "closes 500 of 2,000")
        await person.press("ctrl+u")
        await person.type("blok == 16")
        await person.sees("Did you mean 'block'?")
        await person.press("enter", "ctrl+u")
        await person.type("block == 16")
        await person.sees("closes 1,000 of 2,000")
        await person.press("enter")
        await person.sees("╳")
        await person.until(lambda: reader.searches()[0].bans == ["block == 16"])
        before = len(reader.trials())
        await person.until(lambda: len(reader.trials()) > before + 30)
    blocks = [view.record.trial.config["block"] for view in reader.trials()]
    assert set(blocks[before:]) == {8}


@run
async def test_the_form_answers_though_its_threads_are_held_up(still, monkeypatch):
    def dawdle(frame, event, argument):
        if event == "line":
            time.sleep(0.7 * TYPING_PAUSE_S)
        return dawdle if frame.f_code.co_qualname == "BanForm._ask" else None

    preview = Desk.preview
    monkeypatch.setattr(Desk, "preview", lambda *given: time.sleep(0.5) or preview(*given))
    async with dashboard(still.name, view="bans") as person:
        await person.sees("tile <= 1")
        await person.press("enter")
        await person.sees("Enter saves", "closes")
        before, rule = sys.gettrace(), person.app.screen.query_one("#where")
        sys.settrace(dawdle)
        try:
            for text in "blok ==", "blok == 16":
                rule.value = text
            await person.sees("Did you mean 'block'?")
        finally:
            sys.settrace(before)


@run
async def test_bans_are_edited_lifted_accepted_dismissed_and_undone(still):
    async with dashboard(still.name, view="bans") as person:
        await person.sees("x[/slow] ?[31m", "tile <= 1")
        first = "block == 8" if "block == 8" in person.chosen() else "block == 24 and unroll == 1"
        await person.press("enter", "tab", "ctrl+u")
        await person.type("why")
        await person.press("enter")
        await person.sees("changed by tester")
        await person.press("x")
        await person.sees("○ lifted", "Lifted")
        assert first not in standing(still)
        await person.press("u", "u")
        await person.until(
            lambda: "lifted  " not in person.chosen() and "x[/slow]" in person.chosen()
        )
        assert first in standing(still)

        suggestions = len(FieldReader(still).hints())
        await person.press("tab", "x")
        await person.sees("Dismissed")
        assert len(FieldReader(still).hints()) == suggestions - 1
        await person.press("u")
        await person.until(
            lambda: (
                len(person.app.board.frame.suggestions)
                == suggestions
                == len(FieldReader(still).hints())
            )
        )
        await person.press("enter")
        await person.sees("tried have failed", "closes")
        await person.press("enter")
        await person.sees("Banned")
        assert (len(standing(still)), len(FieldReader(still).hints())) == (3, suggestions - 1)


@run
async def test_trials_are_filtered_sorted_opened_and_copied(still):
    async with dashboard(still.name, view="trials") as person:
        await person.sees("1 of 180")
        await person.press("d", "s")
        await person.sees("on Card One", "1 of 90", "Time ▾")
        await person.until(lambda: "100%" in person.chosen())
        await person.press("c")
        best = FieldReader(still).searches()[0].best.config
        assert json.loads(person.app.clipboard) == best
        await person.press("f")
        assert person.app.clipboard.split() == [f"-D{name}={value}" for name, value in best.items()]
        await person.type("/block * tile > 200")
        await person.until(lambda: "✓ ok" not in person.screen)
        await person.press("enter", "enter")
        await person.sees("Trial ", "RuntimeFailedConfig")
        await person.press("escape", "b")
        await person.sees("New ban", "block == 64 and tile == 4 and unroll", "Card One")
        await person.press("escape", "escape")
        await person.sees("of 90")


@run
async def test_the_map_takes_any_two_knobs_and_leads_to_a_cells_trials(still):
    async with dashboard(still.name, view="field") as person:
        await person.sees("across block   down tile", "∞ banned")
        await person.press("y")
        await person.sees("down unroll")
        await person.press("g", *"llllll", "enter")
        await person.sees("[4 Trials]", "Filter: block == 64 and unroll == 1", "Ladder")
        await person.until(lambda: person.app.board.study.focus.text)
        shown = person.app.board.study.trials.rows
    configs = [view.record.trial.config for view in FieldReader(still).trials()]
    assert len(shown) == sum((c["block"], c["unroll"]) == (64, 1) for c in configs) > 0


@run
async def test_the_selection_and_the_scroll_survive_a_refresh(still):
    def add(names):
        for name in names:
            still.tick(Holder(name, name, name), encode(replace(idle, box=name)), ttl_s=3600)

    idle = Presence("", "host", 1, "Card", "cpu")
    add(f"m{number:02}" for number in range(60))
    async with dashboard(still.name, (80, 24)) as person:
        await person.sees("of 63")
        await person.press(*"j" * 30, "k", "k")
        rows = [line[:10] for line in person.screen.splitlines()[3:12]]
        add(["a1", "a2", "a3"])
        await person.sees("32 of 66")
        assert [line[:10] for line in person.screen.splitlines()[3:12]] == rows
        await person.press("G")
        assert "箱" in person.chosen()


@run
async def test_the_mouse_the_palette_and_the_help_share_the_actions(still):
    async with dashboard(still.name) as person:
        await person.click("searching")
        assert "one" in person.chosen()
        await person.click("Winners")
        await person.click("Card Two", times=2)
        await person.sees("Baseline", "Esc closes")
        await person.press("q", "1", "tab")
        await person.click("pause/resume")
        await person.until(lambda: FieldReader(still).tasks()[0].submission.order == "paused")
        await person.press("ctrl+p")
        await person.type("resume the task")
        await person.sees("Pause or resume the task")
        await person.press("enter")
        await person.until(lambda: FieldReader(still).tasks()[0].submission.order == "go")
        await person.press("question_mark")
        await person.sees("Help: Fleet", "Pause or resume the task", "Quit")
        assert "Lift the ban" not in person.screen


@pytest.mark.parametrize("look", ["light", "no colour"])
@run
async def test_no_key_changes_anything_for_a_reader(still, monkeypatch, look):
    if look == "no colour":
        monkeypatch.setenv("NO_COLOR", "1")
    before = {kind: still.revisions(kind) for kind in still.kinds()}
    keys = {key for each in ACTIONS for key in each.keys.split() if not key.isdigit()}
    keys = sorted(keys - {"q", "ctrl+c", "ctrl+p", ":", "/", "escape", "?", "L", "enter"})
    async with dashboard(still.name, (80, 24), readonly=True, light=look == "light") as person:
        await person.sees("read-only")
        for number in range(1, len(PANES) + 1):
            await person.press(str(number), *keys, "enter", str(number), "tab", "p", "x", "enter")
        await person.press("5", "b")
        await person.sees("The dashboard is read-only.")
        styles = {s.style for strip in person.app.screen._compositor.render_strips() for s in strip}
        colours = {
            style.bgcolor for style in styles if style.bgcolor and not style.bgcolor.is_default
        }
    assert {kind: still.revisions(kind) for kind in still.kinds()} == before
    assert (
        {min(colour.triplet) > 200 for colour in colours} >= {True}
        if look == "light"
        else not colours
    )


@run
async def test_an_off_cell_is_banned_alone_and_removed_values_are_not_shown(
    fleet, server, reader, tmp_path
):
    knobs = 'MODE = [0, 1, 2]\nPAD = { values = [1, 2], when = "MODE > 0" }'
    folder = write_task(tmp_path / "t", knobs=knobs)
    fleet("tune", folder)
    edit(folder / "task.toml", "[0, 1, 2]", "[0, 1]")
    fleet("tune", folder)
    async with dashboard(server.url, view="field") as person:
        await person.sees("down PAD")
        await person.press("G", "h", "h", "b")
        await person.sees("MODE == 0 and not (MODE > 0)", "closes 1 of 3", "closes the baseline")
        await person.press("escape", "4")
        await person.sees("Ladder")
        assert len(person.app.board.study.trials.rows) == 3
        await person.type("/MOD > 0")
        await person.sees("Did you mean 'MODE'?")


@run
async def test_keys_in_a_burst_all_count_and_none_where_nothing_can_be_seen(still):
    def burst(text):
        for character in text:
            person.app.post_message(Key(character, character))

    async with dashboard(still.name) as person:
        await person.sees("two[b]")
        burst("pp5bblock")
        await person.sees("New ban", "Rule    block")
        await person.until(lambda: "Resumed box" in str(person.app.board.toast))
        await person.press("escape")
        burst("1/one")
        await person.sees("Filter: one")
        await person.press("escape")
        before = still.revisions("box")
        await person.pilot.resize_terminal(50, 15)
        await person.sees("needs 60x18")
        await person.press("p", "q")
    assert (still.revisions("box"), person.app.return_code) == (before, 0)


def test_once_prints_one_plain_frame(fleet, still):
    text = fleet(
        "tui", "--once", "--view", "winners", FLEET_URL=still.name, COLUMNS=100, LINES=30
    ).stdout
    assert (len(text.splitlines()), "Card Two" in text, "\x1b" in text) == (30, True, False)
    assert "add --once" in fleet("tui", status=2).stderr
    assert "Did you mean 'bans'?" in fleet("tui", "--once", "--view", "ban", status=2).stderr


def test_e_opens_the_bans_in_the_editor_and_comes_back(still, tmp_path):
    (editor := tmp_path / "editor").write_text('#!/bin/sh\nsed -i.old s/slow/edited/ "$1"\n')
    editor.chmod(0o755)
    terminal, its_end = os.openpty()
    env = os.environ | {
        "EDITOR": str(editor),
        "FLEET_URL": still.name,
        "COLUMNS": "120",
        "LINES": "40",
    }
    command = [*COMMAND, "tui", "--view", "bans"]
    tui = subprocess.Popen(
        command, preexec_fn=lambda: os.login_tty(its_end), pass_fds=[its_end], env=env
    )
    shown = bytearray()

    def has(text):
        while select.select([terminal], [], [], 0)[0]:
            shown.extend(os.read(terminal, 1 << 16))
        return text in shown

    try:
        wait_for(lambda: has(b"in force"))
        os.write(terminal, b"e")
        wait_for(lambda: has(b"x[/edited]"))
        os.write(terminal, b"q")
        wait_for(lambda: has(b"never") or tui.poll() is not None)
        assert tui.returncode == 0
    finally:
        tui.kill()
        os.close(terminal)
        os.close(its_end)
