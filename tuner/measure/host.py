"""Hosts a backend's compiler or program in a child process. It imports little, to start fast."""

import os
import pkgutil
from pathlib import Path
from typing import Any

from tuner.backends.base import Source, plans_from
from tuner.backends.toolchain import naming_clashes
from tuner.core.config import Config
from tuner.core.trial import Refused


class BackendHost:
    """Creates the part of a backend whose import path is `part`, and forwards calls to it."""

    def __init__(self, part: str, source: dict[str, Any]) -> None:
        os.chdir(source["folder"])
        self._files = source["files"]
        self._part = pkgutil.resolve_name(part)(Source(**source))

    def forward(self, step: str, arguments: list[Any]) -> Any:
        return getattr(self._part, step)(*arguments)

    def set_up(self, scratch: str) -> Any:
        return self._part.set_up(Path(scratch))

    def build(self, config: Config, folder: str, plans: list[list[dict[str, Any]]]) -> Any:
        try:
            return self._part.build(config, Path(folder), plans_from(plans))
        except Refused as refusal:
            raise Refused(naming_clashes(refusal.rejection, config, self._files)) from None
