"""Whatever a release offered still exists. Additions are allowed. See `make_data.py`."""

import json
import re
import tomllib
from importlib.metadata import EntryPoint

import pytest

from tests.released import interface
from tests.released.stored_home import RELEASES
from tests.support import ROOT

pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def read(release, name):
    return json.loads((release / f"{name}.json").read_text())


def source_text():
    files = (
        file for package in ("fleet", "tuner", "tui") for file in ROOT.glob(f"{package}/**/*.py")
    )
    return "\n".join(file.read_text() for file in files)


def test_the_python_api_keeps_its_names_and_signatures(release):
    assert list(interface.api_breaks(read(release, "api"), interface.describe_api())) == []


def test_the_commands_keep_their_arguments_and_options(release):
    old, new = read(release, "commands"), interface.describe_commands()
    assert list(interface.command_breaks(old, new)) == []


def test_each_entry_point_is_declared_and_loads(release):
    # The installed metadata may be older than pyproject.toml.
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    groups = project["entry-points"] | {"console_scripts": project["scripts"]}
    for group, name in read(release, "entry-points"):
        assert callable(EntryPoint(name, groups[group][name], group).load())
        assert group == "console_scripts" or f'"{group}"' in source_text()


def test_the_documented_variables_are_still_in_the_source(release):
    source = source_text()
    # A string of its own, or a macro of the exported header. A mention in prose does not count.
    missing = [
        name
        for name in read(release, "variables")
        if not re.search(rf'"{name}"|#define {name}\b|defined\({name}\)', source)
    ]
    assert missing == []
