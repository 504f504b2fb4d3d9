"""A file stands for the driver: the kernel does what it says, with no change to the task."""

import shutil

import pytest

from tests.support import COMMAND, DOUBLE, Fleet, wait_for, write_task

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """A folder with the driver's file, and a home in which the task is tuned."""
    folder = tmp_path_factory.mktemp("tuned")
    body = f"""
    FILE *file = fopen("{folder}/driver", "r");
    int ms[2], wrong;
    if (fscanf(file, "%d %d %d", ms, ms + 1, &wrong) != 3) abort();
    fclose(file);
    burn(ms[MODE]); {DOUBLE} y[0] += wrong * MODE;
    """
    (folder / "driver").write_text("30 3 0")
    task = write_task(folder / "t", body, "MODE = [0, 1]")
    places = {"FLEET_HOME": folder / "home", "FLEET_LOCK_DIR": folder / "locks"}
    report = Fleet(folder).json("tune", task, "--field", "embedded", "--device", "cpu", **places)
    assert [winner["verdict"] for winner in report["winners"]] == ["faster"]
    return folder


@pytest.fixture
def driver(tuned, tmp_path):
    def driver(baseline_ms, winner_ms, wrong=0):
        (tuned / "driver").write_text(f"{baseline_ms} {winner_ms} {wrong}")

    shutil.copytree(tuned / "home", tmp_path / "home")
    driver(30, 3)
    return driver


LOOSE = "--margin", "0.6", "--slowdown", "10"


def test_a_winner_that_holds_exits_0_and_nothing_is_changed(fleet, driver):
    before = fleet.json("winners"), fleet.json("trials")
    [finding] = fleet.json("verify", *LOOSE)
    assert (finding["state"], finding["config"]) == ("holds", {"MODE": 1})
    assert finding["speedup"] > 2
    assert (fleet.json("winners"), fleet.json("trials")) == before


def test_a_lost_speed_up_is_a_regression(fleet, driver):
    driver(1, 8)
    [finding] = fleet.json("verify", *LOOSE, status=1)
    assert "speed-up over the baseline fell" in finding["detail"]
    assert finding["state"] in ("regressed", "contended")
    assert finding["speedup"] < 1


def test_a_kept_speed_up_on_a_slower_device_is_a_regression(fleet, driver):
    driver(150, 24)
    assert "its time rose" in fleet("verify", "--margin", "0.9", status=1).stdout


def test_a_winner_of_a_release_that_has_gone_wrong_is_broken(fleet, driver, tmp_path):
    fleet("release")
    fleet("tune", write_task(tmp_path / "t", knobs="MODE = [0]"))
    driver(30, 3, wrong=1)
    [finding] = fleet.json("verify", "--release", "1", status=1)
    assert (finding["state"], finding["detail"][:21]) == ("broken", "it now fails (wrong: ")


def test_a_box_is_borrowed_from_its_agent(fleet, driver, server):
    fleet("join", server.url)
    fleet.start("agent", "--box", "b")
    wait_for(lambda: fleet.json("status")["boxes"])
    assert "fleet hold box:b -- fleet verify" in fleet("verify", status=3).stderr
    assert "holds" in fleet("hold", "box:b", "--", *COMMAND, "verify", *LOOSE).stdout
