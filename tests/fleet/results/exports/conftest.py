import shutil
from contextlib import closing

import pytest

from fleet.field import open_field
from fleet.results.exports.selection import WinnerFilter, select
from tests.support import DOUBLE, Fleet, write_task

BODY = f"""
#if MODE == 3
#error no such mode
#endif
burn(MODE == 1 && TILE == 8 ? 0 : 6);
{DOUBLE} if (MODE == 2) y[0] = 9;
"""


@pytest.fixture(scope="session")
def tuned_home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    task = write_task(
        folder / "t",
        BODY,
        "TILE = [4, 8]\nMODE = [0, 1, 2, 3]",
        'rules = ["TILE == 8 or MODE < 2"]',
        "[variables]\nPAD = 0",
        shapes="[{ N = 100 }, { N = 4000 }]",
    )
    with closing(Fleet(folder)) as fleet:
        places = {"FLEET_HOME": folder / "home", "FLEET_LOCK_DIR": folder / "locks"}
        fleet("--field", "embedded", "tune", task, "--strategy", "exhaustive", **places)
    return folder / "home"


@pytest.fixture
def tuned(tuned_home, tmp_path):
    """The test's own field, in which task `t` has the winner TILE=8 MODE=1 for two shapes."""
    shutil.copytree(tuned_home, tmp_path / "home")
    with closing(open_field(None)) as field:
        return select(field, WinnerFilter())
