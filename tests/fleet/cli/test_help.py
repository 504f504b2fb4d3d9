import re
import shlex

import pytest

from fleet.cli.commands import command
from tests.support import write_task


def every(each, path=()):
    yield path, each
    for name, inner in getattr(each, "commands", {}).items():
        if not inner.hidden:
            yield from every(inner, (*path, name))


COMMANDS = dict(every(command()))


def parse(line):
    """Raises unless the line is a command with options that it has. Gives the command's path."""
    words = shlex.split(re.split(r" [|>] ", line)[0], comments=True)[1:]
    path = max((path for path in COMMANDS if tuple(words[: len(path)]) == path), key=len)
    COMMANDS[path].make_context("fleet", words[len(path) :])
    return path


@pytest.mark.parametrize("path", COMMANDS, ids=" ".join)
def test_every_command_has_examples_that_it_takes(path):
    lines = re.findall(r"^ +(fleet .*)", COMMANDS[path].epilog, re.M)
    assert lines and all(parse(line)[: len(path)] == path for line in lines)


def test_the_list_of_commands_is_not_truncated_at_80_columns(fleet):
    text = fleet("--help", COLUMNS=80).stdout
    assert "...\n" not in text.split("Commands:")[1] and "Examples:" in text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("ex", ["export"]),
        ("bans a", ["add", "apply"]),
        ("export --fo", ["--format"]),
        ("export --format h", ["header", "hanzo"]),
        ("tune m", ["matmul", "matvec", "my-task"]),
        ("tune gemm --strategy ev", ["evolve"]),
        ("winners s", ["submitted"]),
    ],
)
def test_the_shell_completes(fleet, tmp_path, line, offered):
    fleet("submit", write_task(tmp_path / "my-task", name="submitted"))
    words = f"COMP_WORDS='fleet {line}' COMP_CWORD={len(line.split())}"
    asked = fleet.shell(f"{words} _FLEET_COMPLETE=complete_bash fleet", tmp_path)
    assert asked.stdout.split() == offered
