"""systemd and launchd units that keep a `fleet` command running."""

import os
import plistlib
import sys
from collections.abc import Sequence
from pathlib import Path

from tuner.core.home import home_path

RESTART_S = 5
PASSED_ON = "PATH", "CC", "ROCM_PATH", "FLEET_BACKENDS", "FLEET_LOCK_DIR", "FLEET_LOG"


def systemd_unit(words: Sequence[str]) -> str:
    """A systemd user unit. It has no private /tmp, since the devices' locks are there."""
    lines = [
        "[Unit]",
        f"Description=Fleet {words[0]}",
        "StartLimitIntervalSec=0",
        "",
        "[Service]",
        f"ExecStart={' '.join(_quoted(word).replace('$', '$$') for word in _command(words))}",
        *(f"Environment={_quoted(f'{name}={value}')}" for name, value in _environment().items()),
        "Restart=always",
        f"RestartSec={RESTART_S}",
        "RestartPreventExitStatus=2",
        "# A candidate that gets SIGTERM beside its agent would seem to have crashed.",
        "KillMode=mixed",
        "OOMPolicy=continue",
        "",
        "[Install]",
        "WantedBy=default.target",
    ]
    return "\n".join(lines) + "\n"


def launchd_unit(words: Sequence[str]) -> str:
    unit = {
        "Label": f"fleet.{words[0]}",
        "ProgramArguments": _command(words),
        "EnvironmentVariables": _environment(),
        "RunAtLoad": True,
        "KeepAlive": True,
        "ThrottleInterval": RESTART_S,
        # Any other type is throttled, or kept to the efficiency cores.
        "ProcessType": "Interactive",
        "StandardErrorPath": str(home_path() / f"{words[0]}.log"),
    }
    return plistlib.dumps(unit).decode()


def _command(words: Sequence[str]) -> list[str]:
    return [str(Path(sys.executable).absolute()), "-P", "-m", "fleet", *words]


def _environment() -> dict[str, str]:
    """The unit's variables. It uses the joined field, so that no password is in the file."""
    given = {name: os.environ[name] for name in PASSED_ON if os.environ.get(name)}
    return given | {"FLEET_HOME": str(home_path())}


def _quoted(word: str) -> str:
    for plain, escaped in ("\\", "\\\\"), ('"', '\\"'), ("%", "%%"), ("\n", "\\n"):
        word = word.replace(plain, escaped)
    return f'"{word}"'
