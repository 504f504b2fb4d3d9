"""The object that a builder process hosts: a backend's compiler, under the build limit."""

import os
import pkgutil
from pathlib import Path
from typing import Any

from tuner.backends.base import Binary, Compiler, Source, Toolchain, plans_from
from tuner.core.config import Config
from tuner.isolate.serve import Limit

SET_UP_LIMIT_S = 120


class Builder:
    def __init__(self, limit: Limit, compiler: str, source: dict[str, Any], limit_s: float) -> None:
        os.chdir(source["folder"])
        self._compiler: Compiler = pkgutil.resolve_name(compiler)(Source(**source))
        self._limit = limit
        self._limit_s = limit_s

    def set_up(self, scratch: str) -> Toolchain:
        self._limit(SET_UP_LIMIT_S)
        return self._compiler.set_up(Path(scratch))

    def identify(self, config: Config) -> str:
        self._limit(self._limit_s)
        return self._compiler.identify(config)

    def build(self, config: Config, folder: str, plans: list[list[dict[str, Any]]]) -> Binary:
        self._limit(self._limit_s)
        return self._compiler.build(config, Path(folder), plans_from(plans))

    def command(self, config: Config) -> list[str]:
        return self._compiler.command(config)
