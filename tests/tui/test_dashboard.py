"""The dashboard, driven by keys and clicks against a real Redis."""

import json
import subprocess
import sys
import time
from dataclasses import replace

import pytest

from fleet.control.bans.store import BanStore
from fleet.control.reader import FieldReader
from fleet.field.base import Holder
from fleet.field.codec import encode
from fleet.field.records import Presence
from tests.recordings import cache, write
from tests.support import COMMAND, DOUBLE, blocks_at, edit, write_task
from tests.tui.driver import dashboard, on_terminal, run
from tui.actions import ACTIONS
from tui.data.edits import FieldEditor
from tui.form import TYPING_PAUSE_S
from tui.state import PANES

pytestmark = pytest.mark.slow


def active_rules(field):
    return [ban.text.where for ban in BanStore(field).bans() if not ban.lifted]


@run
async def test_it_follows_a_search_live_and_survives_a_field_outage(
    fleet, server, reader, tmp_path
):
    body = f"burn(MODE == 1 ? 0.01 : 8); {blocks_at(2, tmp_path)} {DOUBLE}"
    folder = write_task(tmp_path / "t", body, name="g[m=6]", tables="[limits]\nrun = 600")
    async with dashboard(server.url, (80, 24)) as user:
        await user.sees("fleet agent --box NAME", "fleet submit gemm")
        fleet.start("submit", folder, "--strategy", "exhaustive")
        agent = fleet.start("agent", "--box", "x[/foo]")
        await user.sees("x[/foo]", "g[m=6]", "searching", "/3", "MODE=2", "1/1 working")
        await user.press("p")
        await user.sees("‖ paused", "box paused")
        (tmp_path / "block").unlink()
        await user.press("p")
        await user.sees("3/3", "done", "new winner", "idle")
        server.kill()
        await user.sees("s old. Reconnecting", "x[/foo]")
        server.start()
        await user.until(lambda: "Reconnecting" not in user.screen)
        agent.kill()
        agent.wait()
        for key in server.client.keys("*deadlines"):  # Ends its lease, which would last 10 s more.
            server.client.zadd(key, {"x[/foo]": 0}, xx=True)
        await user.sees("✗ lost", "silent for", "box lost")
        await user.press("q")
        assert user.app.return_code == 0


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
    async with dashboard(server.url, view="field") as user:
        await user.sees("across block", "●")
        await user.press("g", "h", "b")
        await user.sees("block == 8 and tile == 1", "closes 500 of 2,000")
        await user.press("ctrl+u")
        await user.type("blok == 16")
        await user.sees("Did you mean 'block'?")
        await user.press("enter", "ctrl+u")
        await user.type("block == 16")
        await user.sees("closes 1,000 of 2,000")
        await user.press("enter")
        await user.sees("╳")
        await user.until(lambda: reader.searches()[0].bans == ["block == 16"])
        before = len(reader.trials())
        await user.until(lambda: len(reader.trials()) > before + 30)
    blocks = [view.record.trial.config["block"] for view in reader.trials()]
    assert set(blocks[before:]) == {8}


@run
async def test_the_form_shows_its_last_check_when_its_threads_are_delayed(seeded, monkeypatch):
    def slow_trace(frame, event, argument):
        if event == "line":
            time.sleep(0.7 * TYPING_PAUSE_S)
        return slow_trace if frame.f_code.co_qualname == "BanForm._ask" else None

    preview = FieldEditor.preview
    monkeypatch.setattr(FieldEditor, "preview", lambda *given: time.sleep(0.5) or preview(*given))
    async with dashboard(seeded.name, view="bans") as user:
        await user.sees("tile <= 1")
        await user.press("enter")
        await user.sees("Enter saves", "closes")
        before, rule = sys.gettrace(), user.app.screen.query_one("#where")
        sys.settrace(slow_trace)
        try:
            for text in "blok ==", "blok == 16":
                rule.value = text
            await user.sees("Did you mean 'block'?")
        finally:
            sys.settrace(before)


@run
async def test_bans_are_edited_lifted_accepted_dismissed_and_undone(seeded):
    async with dashboard(seeded.name, view="bans") as user:
        await user.sees("x[/slow] ?[31m", "tile <= 1")
        first = "block == 8" if "block == 8" in user.chosen() else "block == 24 and unroll == 1"
        await user.press("enter", "tab", "ctrl+u")
        await user.type("why")
        await user.press("enter")
        await user.sees("changed by tester")
        await user.press("x")
        await user.sees("○ lifted", "Lifted")
        assert first not in active_rules(seeded)
        await user.press("u", "u")
        await user.until(lambda: "lifted  " not in user.chosen() and "x[/slow]" in user.chosen())
        assert first in active_rules(seeded)

        suggestions = len(FieldReader(seeded).hints())
        await user.press("tab", "x")
        await user.sees("Dismissed")
        assert len(FieldReader(seeded).hints()) == suggestions - 1
        await user.press("u")
        await user.until(
            lambda: (
                len(user.app.state.frame.totals.suggestions)
                == suggestions
                == len(FieldReader(seeded).hints())
            )
        )
        await user.press("enter")
        await user.sees("tried have failed", "closes")
        await user.press("enter")
        await user.sees("Banned")
        assert (len(active_rules(seeded)), len(FieldReader(seeded).hints())) == (3, suggestions - 1)


@run
async def test_trials_are_filtered_sorted_opened_and_copied(seeded):
    async with dashboard(seeded.name, view="trials") as user:
        await user.sees("1 of 180")
        await user.press("d", "s")
        await user.sees("on Card One", "1 of 90", "Time ▾")
        await user.until(lambda: "100%" in user.chosen())
        await user.press("c")
        best = FieldReader(seeded).searches()[0].best.config
        assert json.loads(user.app.clipboard) == best
        await user.press("f")
        assert user.app.clipboard.split() == [f"-D{name}={value}" for name, value in best.items()]
        await user.type("/block * tile > 200")
        await user.until(lambda: "✓ ok" not in user.screen)
        await user.press("enter", "enter")
        await user.sees("Trial ", "RuntimeFailedConfig")
        await user.press("escape", "b")
        await user.sees("New ban", "block == 64 and tile == 4 and unroll", "Card One")
        await user.press("escape", "escape")
        await user.sees("of 90")


@run
async def test_the_map_takes_any_two_knobs_and_leads_to_a_cells_trials(seeded):
    async with dashboard(seeded.name, view="field") as user:
        await user.sees("across block   down tile", "∞ banned")
        await user.press("y")
        await user.sees("down unroll")
        await user.press("g", *"llllll", "enter")
        await user.sees("[4 Trials]", "Filter: block == 64 and unroll == 1", "Ladder")
        await user.until(lambda: user.app.state.data.query.text)
        shown = user.app.state.data.trials.rows
    configs = [view.record.trial.config for view in FieldReader(seeded).trials()]
    assert len(shown) == sum((c["block"], c["unroll"]) == (64, 1) for c in configs) > 0


@run
async def test_the_selection_and_the_scroll_survive_a_refresh(seeded):
    def add(names):
        for name in names:
            seeded.tick(Holder(name, name, name), encode(replace(idle, box=name)), ttl_s=3600)

    idle = Presence("", "host", 1, "Card", "cpu")
    add(f"m{number:02}" for number in range(60))
    async with dashboard(seeded.name, (80, 24)) as user:
        await user.sees("of 63")
        await user.press(*"j" * 30, "k", "k")
        rows = [line[:10] for line in user.screen.splitlines()[3:12]]
        add(["a1", "a2", "a3"])
        await user.sees("32 of 66")
        assert [line[:10] for line in user.screen.splitlines()[3:12]] == rows
        await user.press("G")
        assert "箱" in user.chosen()


@run
async def test_the_mouse_the_palette_and_the_help_share_the_actions(seeded):
    async with dashboard(seeded.name) as user:
        await user.click("searching")
        assert "one" in user.chosen()
        await user.click("Winners")
        await user.click("Card Two", times=2)
        await user.sees("Baseline", "Esc closes")
        await user.press("q", "1", "tab")
        await user.click("pause/resume")
        await user.until(lambda: FieldReader(seeded).tasks()[0].submission.order == "paused")
        await user.press("ctrl+p")
        await user.type("resume the task")
        await user.sees("Pause or resume the task")
        await user.press("enter")
        await user.until(lambda: FieldReader(seeded).tasks()[0].submission.order == "go")
        await user.press("question_mark")
        await user.sees("Help: Fleet", "Pause or resume the task", "Quit")
        assert "Lift the ban" not in user.screen


@pytest.mark.parametrize("look", ["light", "no colour"])
@run
async def test_no_key_changes_anything_in_read_only_mode(seeded, monkeypatch, look):
    if look == "no colour":
        monkeypatch.setenv("NO_COLOR", "1")
    before = {kind: seeded.revisions(kind) for kind in seeded.kinds()}
    keys = {key for each in ACTIONS for key in each.keys.split() if not key.isdigit()}
    keys = sorted(keys - {"q", "ctrl+c", "ctrl+p", ":", "/", "escape", "?", "L", "enter", "t"})
    async with dashboard(seeded.name, (80, 24), readonly=True, light=look == "light") as user:
        await user.sees("read-only")
        for number, view in enumerate(PANES):
            await user.opens(view)
            user.burst([*keys, "enter", str(number), "tab", "p", "x", "enter"])
            await user.pilot.pause()
        await user.press("5", "b")
        await user.sees("The dashboard is read-only.")
        styles = {s.style for strip in user.app.screen._compositor.render_strips() for s in strip}
        colours = {
            style.bgcolor for style in styles if style.bgcolor and not style.bgcolor.is_default
        }
    assert {kind: seeded.revisions(kind) for kind in seeded.kinds()} == before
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
    async with dashboard(server.url, view="field") as user:
        await user.sees("down PAD")
        await user.press("G", "h", "h", "b")
        await user.sees("MODE == 0 and not (MODE > 0)", "closes 1 of 3", "closes the baseline")
        await user.press("escape", "4")
        await user.sees("Ladder")
        assert len(user.app.state.data.trials.rows) == 3
        await user.type("/MOD > 0")
        await user.sees("Did you mean 'MODE'?")


@run
async def test_no_key_of_a_burst_is_lost_and_a_too_small_screen_ignores_keys(seeded):
    async with dashboard(seeded.name) as user:
        await user.sees("two[b]")
        user.burst("pp5bblock")
        await user.sees("New ban", "Rule    block")
        await user.until(lambda: "Resumed box" in str(user.app.state.toast))
        await user.press("escape")
        user.burst("1/one")
        await user.sees("Filter: one")
        await user.press("escape")
        before = seeded.revisions("box")
        await user.pilot.resize_terminal(50, 15)
        await user.sees("needs 60x18")
        await user.press("p", "q")
    assert (seeded.revisions("box"), user.app.return_code) == (before, 0)


def test_once_prints_one_plain_frame(fleet, seeded, monkeypatch):
    monkeypatch.delenv("TZ")  # With another TZ, each command would need a new process.
    text = fleet(
        "tui", "--once", "--view", "winners", FLEET_URL=seeded.name, COLUMNS=100, LINES=30
    ).stdout
    assert (len(text.splitlines()), "Card Two" in text, "\x1b" in text) == (30, True, False)
    assert "add --once" in fleet("tui", status=2).stderr
    assert "Did you mean 'bans'?" in fleet("tui", "--once", "--view", "ban", status=2).stderr


def test_e_opens_the_bans_in_the_editor_and_comes_back(seeded, tmp_path):
    (editor := tmp_path / "editor").write_text('#!/bin/sh\nsed -i.old s/slow/edited/ "$1"\n')
    editor.chmod(0o755)
    command = [*COMMAND, "tui", "--view", "bans"]
    with on_terminal(command, EDITOR=str(editor), FLEET_URL=seeded.name) as (tui, press, until):
        until(b"in force")
        press(b"e")
        until(b"x[/edited]")
        press(b"q")
        until(None)
        assert tui.returncode == 0


def test_it_draws_on_the_terminal_when_standard_error_is_a_file(seeded, tmp_path):
    command = ["sh", "-c", 'exec "$@" 2>"$0"', tmp_path / "log", *COMMAND, "tui"]
    with on_terminal(command, FLEET_URL=seeded.name) as (_, press, until):
        until(b"Boxes")
        press(b"q")
        until(None)
    assert "Boxes" not in (tmp_path / "log").read_text()


def test_the_first_frame_does_not_wait_for_numpy():
    code = "import sys, fleet.cli.commands, tui.app; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
