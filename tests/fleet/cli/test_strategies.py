import pytest

from tests.recordings import cache, write
from tests.support import write_task
from tuner.strategies.registry import BUILT_IN

PLUG_IN = '''
import tuner
from pydantic import Field

class Backwards(tuner.Strategy):
    """The last config first."""

    class Settings(tuner.Settings):
        skip: int = Field(0, description="configs to pass over")

    def ask(self, region):
        return list(region.walk())[-1 - self.settings.skip]

    def tell(self, result):
        result.config.clear()

class Lazy(tuner.Strategy):
    def ask(self, region):
        return None

class Cheat(tuner.Strategy):
    def ask(self, region):
        return next(region.space.walk())
'''


@pytest.fixture
def plugged(tmp_path, monkeypatch):
    """A distribution as pip leaves one."""
    (info := tmp_path / "site" / "mine-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1\n")
    points = (
        "backwards = mine:Backwards",
        "cheat = mine:Cheat",
        "lazy = mine:Lazy",
        "gone = nowhere:Gone",
    )
    (info / "entry_points.txt").write_text("\n".join(["[fleet.strategies]", *points]))
    (info.parent / "mine.py").write_text(PLUG_IN)
    monkeypatch.setenv("PYTHONPATH", str(info.parent))
    return write(tmp_path / "r.json", cache())


def test_the_strategies_are_listed_with_their_settings(fleet):
    listed = {each["name"]: each for each in fleet.json("strategies")}
    assert list(listed) == [*BUILT_IN, "llm"]
    assert [name for name in listed if listed[name]["default"]] == ["auto"]
    greedy = {each["name"]: each["default"] for each in listed["greedy"]["settings"]}
    assert greedy == {"neighbours": 3, "distance": 1, "rounds": 10}
    assert "offspring=16" in fleet("strategies", "evolve").stdout


@pytest.mark.slow
def test_a_plug_in_is_listed_set_and_mixed(fleet, plugged):
    done = fleet("strategies")
    assert "The last config first." in done.stdout and "skip=0" in done.stdout
    assert "'gone' (nowhere:Gone) failed: ModuleNotFoundError" in done.stderr
    for choice in ["--strategy", "backwards"], ["--set", "members=backwards"]:
        run = fleet.json("simulate", plugged, "--budget", 2, *choice, "--set", "backwards.skip=1")
        trial = run["boxes"][0]["trials"][1]
        assert (trial["strategy"], *trial["config"].values()) == ("backwards", 64, 4, 4, 0, 15)


@pytest.mark.slow
def test_a_plug_in_that_breaks_the_contract_is_stopped(fleet, plugged):
    done = fleet("simulate", plugged, "--strategy", "cheat", status=2)
    assert "'cheat' (mine:Cheat) failed" in done.stderr and "not in the region" in done.stderr


@pytest.mark.slow
def test_a_plug_in_that_gives_up_has_not_exhausted_the_space(fleet, plugged):
    words = "--box", "a", "--replay", plugged, "--speed", 1e6, "--until-idle", "--strategy", "lazy"
    assert "strategy has nothing more" in fleet("agent", *words).stderr


def test_the_task_chooses_and_the_command_line_overrules(fleet, tmp_path):
    top = 'strategy = "beam"\nstrategies.beam = { width = 3, cap = 9 }'
    folder = write_task(tmp_path / "t", top=top)
    task = fleet.json("submit", folder, "--set", "cap=4")
    assert (task["strategy"], task["settings"]) == ("beam", {"beam": {"width": 3, "cap": 4}})
    done = fleet("submit", folder, "--strategy", "random", "--set", "beam.cap=4")
    assert "beam takes no part in a search by random" in done.stderr


@pytest.mark.slow
def test_a_real_kernel_is_tuned_over_ranges_and_conditions(fleet, tmp_path):
    knobs = 'ON = [false, true]\nBY = { min = 0.5, max = 2, step = 0.5, when = "ON" }'
    before = '#if defined(BY) != ON\n#error "BY"\n#elif !ON\n#define BY 2\n#endif'
    body = "for (int i = 0; i < n; i++) y[i] = BY * x[i];"
    assert fleet.json("tune", write_task(tmp_path / "t", body, knobs, before=before))["complete"]
    statuses = {trial["config"].get("BY"): trial["status"] for trial in fleet.json("trials")}
    assert statuses == {None: "ok", 0.5: "wrong", 1.0: "wrong", 1.5: "wrong", 2.0: "ok"}
    assert "ON=true" in fleet("tree", "t").stdout
    assert (
        "active only when 'ON'"
        in fleet("check", tmp_path / "t", "--config", "BY=2.0", status=2).stderr
    )
