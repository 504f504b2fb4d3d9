"""Gives each config a copy of the task's folder, and runs the build command in it."""

import hashlib
import shutil
from pathlib import Path

from tuner.backends.base import Binary, Plans, Source, Toolchain
from tuner.backends.command.process import commands_of, expand, placeholders, run, variables_of
from tuner.backends.diagnostics import build_error, refuse_if_the_disk_is_full
from tuner.core.config import Config, digest_of
from tuner.core.errors import InputError
from tuner.core.trial import Refused


class CommandCompiler:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._commands = commands_of(source.table)

    def set_up(self, scratch: Path) -> Toolchain:
        """What the `version` command prints stands for the toolchain; or else the programs do."""
        commands, variables = self._commands, variables_of({}, self._source.variables)
        programs = {}
        for step, words in commands.items():
            name = (expand(words[:1], variables) or [""])[0]
            of_config = set(placeholders(words[:1])) - {"FLEET_PYTHON"}
            if not of_config and ("/" not in name or name.startswith("/")):
                if (path := shutil.which(name)) is None:
                    hint = f"write ./{name}" if name in self._source.files else "install it"
                    hint = "give each word in quotes of its own" if " " in name else hint
                    raise InputError(
                        f"kernel.command.{step}: {name!r} is not on PATH here: {hint}."
                    )
                programs[Path(name).name] = path
        if "version" not in commands:
            digests = list(map(_digest, programs.values()))
            return Toolchain(", ".join(programs) or "its own commands", digest_of(digests), {})
        done = run(expand(commands["version"], variables), self._source.folder, variables)
        if done.status:
            raise InputError(
                f"kernel.command.version: it ended with {done.how} ({done.last_line}). Mend it."
            )
        return Toolchain(done.output.partition("\n")[0][:200], digest_of(done.output), {})

    def identify(self, config: Config) -> str:
        return digest_of(config)

    def build(self, config: Config, folder: Path, plans: Plans) -> Binary:
        own = shutil.copytree(self._source.folder, folder / "task")
        if "build" in self._commands:
            done = run(self.command(config), own, variables_of(config, self._source.variables))
            if done.status:
                refuse_if_the_disk_is_full(done.output)
                raise Refused(build_error(done.output or f"the build ended with {done.how}"))
        return Binary(str(own), digest_of(config), {})

    def command(self, config: Config) -> list[str]:
        words = self._commands.get("build", [])
        return expand(words, variables_of(config, self._source.variables))


def _digest(path: str) -> str:
    try:
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:  # A program may be executable and not readable.
        return path
