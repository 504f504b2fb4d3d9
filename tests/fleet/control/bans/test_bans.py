"""Bans from the command line, on real agents."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from tests.recordings import BEST, LEGAL, cache, write
from tests.support import DOUBLE, blocks_at, edit, logging_cc, wait_for, write_task


@pytest.fixture
def replay(fleet, tmp_path):
    def start(*words, device="Card One", wait=True):
        path = write(tmp_path / f"{device}.json", cache(device_name=device))
        command = "agent", "--box", device, "--replay", path, "--speed", 1e6, *words
        return fleet(*command, "--until-idle") if wait else fleet.start(*command)

    return start


@pytest.fixture
def ban(fleet):
    def add(rule, *words, task="blur", status=0):
        return fleet("bans", "add", rule, "--task", task, "--reason", "why", *words, status=status)

    return add


@pytest.fixture
def editor(tmp_path):
    def make(code):
        """`code` turns `text` into the edited text. `fleet` runs someone else's command."""
        script = tmp_path / "my editor.py"
        script.write_text(
            "import subprocess, sys, pathlib\nfile = pathlib.Path(sys.argv[1])\n"
            "def fleet(*words): subprocess.check_call([sys.executable, '-m', 'fleet', *words])\n"
            f"text = file.read_text()\n{code}\nfile.write_text(text)\n"
        )
        return shlex.join([sys.executable, str(script)])

    return make


def rules(fleet):
    return [each["where"] for each in fleet.json("bans")]


@pytest.mark.slow
def test_a_ban_applies_only_to_its_device_and_lifting_opens_it(fleet, replay, ban):
    replay("--budget", 1)
    assert "closes 48 of 144" in ban("block <= 16", "--device", "Card One").stderr
    replay("--budget", 999)
    replay(device="Card Two")
    one, two = (fleet.json("trials", "--device", name)[1:] for name in ("Card One", "Card Two"))
    assert (len(one), len(two), min(t["config"]["block"] for t in one)) == (80, LEGAL - 1, 24)
    (listed,) = fleet.json("bans")
    assert listed.items() >= {"task": "blur", "device": "Card One", "reason": "why"}.items()
    fleet("bans", "lift", listed["id"])
    replay()
    assert len(fleet.json("trials")) == 2 * LEGAL
    assert [each["lifted"] for each in fleet.json("bans", "--history")] == [False, True]


@pytest.mark.slow
def test_a_banned_winner_is_withdrawn_regated_and_restored(fleet, replay, ban, server, monkeypatch):
    monkeypatch.setenv("FLEET_URL", server.url)
    replay("--budget", 60)
    assert "withdraws the winner" in ban("block == 48").stderr
    assert fleet.json("winners") == []
    (search,) = fleet.json("tasks")[0]["searches"]
    assert (search["state"], search["best"]) == ("waiting", None)
    replay(wait=False)
    (winner,) = wait_for(lambda: fleet.json("winners"))
    trials = fleet.json("trials", "--status", "ok", "--where", "block != 48")
    assert winner["config"] == min(trials, key=lambda trial: trial["time_ms"])["config"]
    fleet("bans", "lift", fleet.json("bans")[0]["id"])
    wait_for(lambda: [each["config"] for each in fleet.json("winners")] == [BEST])
    assert len(fleet.json("trials")) == 60  # What was tried has used the budget, banned or not.


@pytest.mark.slow
def test_a_ban_stops_the_current_trial_and_the_queued_builds(fleet, ban, tmp_path):
    folder = write_task(
        tmp_path / "t", blocks_at(1, tmp_path), "MODE = [0, 1, 2, 3]", tables="[limits]\nrun = 999"
    )
    tune = fleet.start("tune", folder, "--strategy", "exhaustive")
    wait_for((tmp_path / "reached").exists)
    ban("MODE in [1, 2]", task="t")
    fleet.finish(tune)
    assert [trial["config"]["MODE"] for trial in fleet.json("trials")] == [0, 3]


@pytest.mark.slow
def test_a_banned_baseline_is_replaced_and_is_never_built(fleet, ban, tmp_path):
    folder = write_task(tmp_path / "t", top="baseline = { MODE = 2 }")
    fleet("submit", folder)
    ban("MODE != 1", task="t")
    cc, log = logging_cc(tmp_path)
    for words in [], ["--no-search"]:
        report = fleet.json("tune", folder, *words, CC=cc)
        assert (report["complete"], report["winners"][0]["config"]) == (True, {"MODE": 1})
    assert "MODE=1" in log.read_text() and "MODE=2" not in log.read_text()
    assert "leaves nothing to tune" in ban("MODE >= 0", task="t").stderr
    assert "every config is banned" in fleet("tune", folder, status=1, CC=cc).stderr
    assert fleet.json("tasks")[0]["searches"][0]["tried"] == 1


@pytest.mark.slow
def test_a_ban_outlives_edits_skips_inactive_knobs_and_goes_stale(fleet, ban, tmp_path):
    knobs = 'MODE = [0, 1]\nX = { values = [1, 2], when = "MODE == 1" }'
    folder = write_task(tmp_path / "t", knobs=knobs, shapes="[{ N = 10 }, { N = 20 }]")
    fleet("submit", folder)
    assert "closes 1 of 3 configs" in ban("X == 1 or MODE == 0", "--shape", "N=20", task="t").stderr
    edit(folder / "k.c", DOUBLE, DOUBLE + ";")
    assert [each["tried"] for each in fleet.json("tune", folder)["searches"]] == [3, 2]
    assert not fleet.json("bans")[0]["stale"]
    edit(folder / "task.toml", "X = ", "Y = ")
    assert [each["tried"] for each in fleet.json("tune", folder)["searches"]] == [3, 3]
    assert fleet.json("bans")[0]["stale"] and "stale" in fleet("bans").stdout


@pytest.mark.slow
def test_a_huge_space_is_previewed_by_estimate_and_searched_around_the_ban(fleet, ban, tmp_path):
    folder = write_task(tmp_path / "t", knobs="MODE = { min = 1, max = 1_000_000_000_000 }")
    fleet("submit", folder)
    (preview,) = json.loads(ban("MODE <= 25e10", "--dry-run", "--json", task="t").stdout)
    (count,) = preview["closes"]
    assert not count["exact"] and 0.15 < count["closed"] / count["total"] < 0.35
    assert rules(fleet) == []
    ban("MODE < 999_999_999_998", task="t")
    assert fleet.json("tune", folder)["new_trials"] == 3


@pytest.mark.slow
def test_a_sparse_space_is_previewed_by_its_legal_configs(fleet, ban, tmp_path):
    knobs = "".join(f"{name} = {{ min = 1, max = 10000 }}\n" for name in "ABC")
    top = 'rules = ["A % 128 == 0", "B % 128 == 0", "C % 128 == 0"]'
    fleet("submit", write_task(tmp_path / "t", knobs=knobs, top=top))
    assert "closes about 100%" in (done := ban("A > 99", task="t")).stderr
    assert "leaves nothing to tune" in done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["blok > 8"], "RULE: unknown name 'blok'. Did you mean 'block'?"),
        (["block > 'x'"], "mixes types"),
        (["block"], "not true or false"),
        (["block\u00a0> 8"], "Write plain spaces"),
        (["true"], "names no knob"),
        (["block > 8", "--task", "blurr"], "--task: the field has no task 'blurr'. Did you mean"),
        (["block > 8", "--device", "cuda:0"], "is not a detected model. The field has seen: Card"),
        (["block > 8", "--device", "card one"], "did you mean 'Card One'?"),
        (["block > 8", "--shape", "M=1"], "--shape: unknown variable 'M'"),
    ],
)
def test_a_ban_that_is_clearly_a_mistake_is_refused(fleet, replay, ban, words, message):
    replay("--budget", 1, "--strategy", "random")
    assert message in ban(*words, status=2).stderr
    assert rules(fleet) == []


def test_apply_adds_and_changes_but_never_lifts(fleet, replay, ban, tmp_path):
    replay("--budget", 1)
    ban("tile == 1")
    new = '[[ban]]\nwhere = "tile == 4"\ntask = "blur"\nreason = "new"\n'
    (file := tmp_path / "b.toml").write_text(
        fleet("bans", "export").stdout.replace("== 1", "== 2") + new
    )
    ban("tile == 3")
    assert len(fleet.json("bans", "apply", file)) == 2
    assert fleet.json("bans", "apply", file) == []
    assert rules(fleet) == ["tile == 2", "tile == 3", "tile == 4"]


@pytest.mark.slow
def test_an_export_is_utf_8_in_any_locale(fleet, replay, ban):
    replay("--budget", 1)
    ban("tile == 1", "--reason", "Zoë's")
    assert "Zoë's" in fleet("bans", "export", PYTHONIOENCODING="ascii").stdout


def test_a_typo_applies_nothing_and_the_text_is_kept(fleet, replay, ban, editor):
    replay("--budget", 1)
    ban("tile == 1")
    added = "".join(
        f'[[ban]]\nwhere = "{k} > 1"\ntask = "blur"\nreason = "r"\n' for k in ("tile", "til")
    )
    done = fleet("bans", "edit", status=2, EDITOR=editor(f"text = {added!r}"))
    assert "line 6: where: unknown name 'til'" in done.stderr
    kept = Path(done.stderr.partition("fleet bans edit ")[2].splitlines()[0])
    assert (kept.read_text(), rules(fleet)) == (added, ["tile == 1"])
    assert "status 1" in fleet("bans", "edit", status=2, EDITOR="false").stderr
    ban("tile == 2")
    fleet("bans", "edit", kept, EDITOR=editor("text = text.replace('til ', 'unroll ')"))
    assert rules(fleet) == ["tile == 2", "tile > 1", "unroll > 1"]
    assert list(kept.parent.iterdir()) == []


@pytest.mark.slow
def test_two_people_editing_at_once_lose_nothing(fleet, replay, ban, editor):
    replay("--budget", 1)
    ban("tile == 1")
    ban("tile == 2")
    code = """
for rule in "tile == 1", "tile == 2", "tile == 3":
    fleet("bans", "add", rule, "--task", "blur", "--reason", "theirs")
text = text[: text.rindex("[[ban]]")].replace('"why"', '"mine"')
"""
    done = fleet("bans", "edit", EDITOR=editor(code))
    assert "goes in as a new ban" in done.stderr and "so it stays" in done.stderr
    found = [(each["where"][-1], each["reason"]) for each in fleet.json("bans")]
    assert found == [("1", "theirs"), ("2", "theirs"), ("3", "theirs"), ("1", "mine")]


@pytest.mark.slow
def test_an_agent_suggests_a_ban_that_can_be_accepted_as_printed(fleet, replay):
    assert "all 6 tried have failed" in replay("--budget", 999).stderr
    (hint,) = fleet.json("bans", "suggested")
    assert (hint["where"], hint["failed"], rules(fleet)) == ("block >= 64 and tile >= 4", 6, [])
    fleet(*shlex.split(fleet("bans", "suggested").stdout.partition("To ban that: fleet")[2]))
    assert (rules(fleet), fleet.json("bans", "suggested")) == ([hint["where"]], [])
