"""A release's FLEET_HOME still opens, and its results are still found. See `make_data.py`."""

import json
import sys

import pytest

from tests.released import stored_home
from tests.support import SCALE

pytestmark = pytest.mark.parametrize("release", stored_home.RELEASES, ids=lambda path: path.name)
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="the keys were made on Linux")


@pytest.fixture
def home(release, tmp_path, monkeypatch):
    stored_home.restore(release / "home", tmp_path / "stored")
    monkeypatch.setenv("FLEET_HOME", str(tmp_path / "stored"))
    for name, value in stored_home.example_machine().items():
        monkeypatch.setenv(name, value)


def read(release, name):
    return json.loads((release / f"{name}.json").read_text())


def differences(old, new, place=""):
    """Where two JSON documents differ, except for keys that only the new one has."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old:
            if key in new:
                yield from differences(old[key], new[key], f"{place}.{key}")
            else:
                yield f"{place}.{key} is gone"
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for i, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, f"{place}[{i}]")
    elif old != new or isinstance(old, bool) != isinstance(new, bool):
        yield f"{place} was {old!r:.200}, and is {new!r:.200}"


def run_together(fleet, commands):
    started = {name: fleet.start(*words, "--json") for name, words in commands.items()}
    return {name: json.loads(fleet.finish(process).stdout) for name, process in started.items()}


def test_the_listings_give_what_the_release_gave(release, home, fleet):
    old = read(release, "listings")
    new = run_together(fleet, {words: words.split() for words in old})
    for words in "export", "export --release 1":
        old[words] |= {key: new[words][key] for key in ("exported_at", "fleet")}  # Time, version.
    assert list(differences(old, new)) == []


def test_the_example_keeps_its_version(release, fleet):
    assert fleet.json("submit", SCALE)["version"] == read(release, "versions")["scale"]


def test_a_family_whose_kernel_is_unchanged_keeps_its_results(release):
    old = read(release, "kernels")
    changed = [name for name in old if stored_home.kernel_digests(name) != old[name]]
    assert changed == ["gemm"]


def test_a_replay_finds_its_search_and_measures_nothing(release, home, fleet):
    # Another seed starts a new run, which would try other configs if it had lost the trials.
    fleet.process(*stored_home.REPLAY, "--seed", 5)
    listed = run_together(fleet, {"trials": ["trials"]})
    assert list(differences(read(release, "listings")["trials"], listed["trials"])) == []


@needs_linux
@pytest.mark.parametrize("task", ["scale", "failing", "scripted"])
def test_tuning_again_finds_the_stored_search(release, home, fleet, task):
    result = json.loads(fleet.process(*stored_home.tune_commands(SCALE)[task], "--json").stdout)
    assert (result["outcome"], result["new_trials"]) == ("cache-replay", 0)
    old = [each for each in read(release, "listings")["winners"] if each["task"] == task]
    assert list(differences(old, result["winners"])) == []


@needs_linux
def test_the_python_api_finds_its_stored_winner_and_choices(release, home, fleet):
    program = stored_home.INPUTS / "calls.py"
    done = fleet.finish(fleet.start(program, stored_home.DEVICE, command=[sys.executable]))
    old, new = read(release, "calls"), json.loads(done.stdout)
    # A choice among Python functions holds only for the Python version that made it.
    old = {name: each for name, each in old.items() if name in new or " on " not in name}
    assert all(each["cached"] for each in old.values())
    assert list(differences(old, new)) == []
