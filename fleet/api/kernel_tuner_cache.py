"""The file that `tune_kernel` keeps its results in, in Kernel Tuner's format."""

import os
import shutil
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from fleet.control.imports import ImportOptions, add_histories, subject_for
from fleet.field import open_field
from fleet.results.exports.results import cache_key, cache_text
from tuner.api.kernel_tuner.formulas import PLACE
from tuner.core.config import key_of
from tuner.core.errors import InputError
from tuner.core.home import replacing
from tuner.interop.formats.results import read_document, recording_of
from tuner.task.task import Task


class CacheFile:
    """Made before the search, so that a file which does not fit costs no time.

    An entry that is in the file is never replaced. `head` has the file's other members.
    """

    def __init__(self, given: str | os.PathLike[str], head: Mapping[str, Any]) -> None:
        self._path = Path(os.fspath(given).removesuffix(".json") + ".json").resolve()
        self._head, self._entries, self._recording = dict(head), dict[str, Any](), None
        if not os.access(self._path.parent, os.W_OK):
            raise InputError(f"{PLACE}: cache: cannot write in {self._path.parent}. Name another.")
        if not self._path.exists() or not self._path.stat().st_size:
            return
        text, document, whole = read_document(str(self._path))
        for key in "kernel_name", "tune_params_keys", "problem_size":
            found = document.get(key) if isinstance(document, dict) else None
            if _as_list(found) != _as_list(head[key]) and (found or key != "problem_size"):
                raise InputError(
                    f"{PLACE}: cache: the {key} of {self._path} is {found!r}, and this call's is "
                    f"{head[key]!r}. Name another file."
                )
        if document.get("cache"):
            self._recording = recording_of(text, document, whole, str(self._path))
        self._entries = document.pop("cache", None) or {}
        menus = {
            name: values + head["tune_params"][name] for name, values in _menus(document, head)
        }
        self._head |= document | {"tune_params": {k: _distinct(v) for k, v in menus.items()}}

    def import_for(self, task: Task) -> int:
        """Its results steer the search, as those of `fleet import` do. Returns how many."""
        if recording := self._recording:
            with closing(open_field(os.environ.get("FLEET_URL"))) as field:
                given = ImportOptions(task.name, None, task.spec.shapes[0])
                add_histories(field, [recording], [subject_for(field, recording, given)])
        return len(self._entries)

    def add(self, results: Iterable[Mapping[str, Any]], device: str) -> str:
        """Writes the file. Returns why not, if it does not."""
        if self._entries and (theirs := self._head.get("device_name")) != device:
            return f"{self._path} is left as it is: it is for {theirs!r}, and this is {device!r}."
        names = self._head["tune_params_keys"]
        new = {cache_key({name: each[name] for name in names}): each for each in results}
        text = cache_text(self._head | {"device_name": device}, new | self._entries)
        try:
            self._path.touch()
            with replacing(self._path) as file:
                shutil.copymode(self._path, file.name)
                file.write(text.encode())
        except OSError as error:
            return f"{self._path} cannot be written: {error.strerror}."
        return ""


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _menus(document: Mapping[str, Any], head: Mapping[str, Any]) -> Iterable[tuple[str, list[Any]]]:
    menus = document.get("tune_params") or {}
    return ((name, _as_list(menus.get(name, []))) for name in head["tune_params_keys"])


def _distinct(values: list[Any]) -> list[Any]:
    return list({key_of(each): each for each in values}.values())
