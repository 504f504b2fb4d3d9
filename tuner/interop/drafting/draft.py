"""A task file for a person to finish, and the source files that go with it.

tomlkit is imported only to write one, because every reader of recordings imports this module.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tuner.core.errors import InputError
from tuner.core.reading import read_whole
from tuner.task.files import MAX_BYTES, is_inside, source_closure

SCHEMA_FILE = "task.schema.json"
SMALL_SIZE = 16
# Not 1 and not 0, which would hide a factor or a term that is left out.
FLOAT_VALUE = 1.5


@dataclass
class Draft:
    """The keys of a task, with notes for the person who will finish it.

    Each of `remarks` becomes a comment beside the key that it names, such as `shapes`, `args.NAME`,
    `knobs.NAME` or `kernel.grid`. `left` lists what is left to do, and `files` are written
    beside the task file.
    """

    keys: dict[str, Any]
    remarks: dict[str, str] = field(default_factory=dict)
    left: list[str] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)
    origin: str = ""

    def guess_knobs(self, knobs: Mapping[str, list[Any]]) -> None:
        """Sets the knobs. The first value of each is the baseline's."""
        self.keys["knobs"] = {name: sorted(values) for name, values in knobs.items()}
        if knobs:
            self.keys["baseline"] = {name: values[0] for name, values in knobs.items()}
            self.left.append("Set the values to try in [knobs]: they are guesses.")

    @property
    def knobs(self) -> dict[str, Any]:
        """Each knob's values, from `[knobs]` or from the list of configs."""
        configs = self.keys.get("configs", [])
        listed = {
            name: list(dict.fromkeys(c[name] for c in configs)) for c in configs[:1] for name in c
        }
        return listed or self.keys.get("knobs", {})

    def toml(self) -> str:
        import tomlkit

        document = tomlkit.document()
        notes = [self.origin] if self.origin else []
        if self.left:
            notes += ["Left to do:", *(f"- {each}" for each in self.left)]
        for note in notes:
            document.add(tomlkit.comment(_one_line(note)))
        document.add(tomlkit.nl())
        for key, value in self.keys.items():
            if key not in ("types", "knobs", "timing", "kernel"):
                document[key] = self._item(key, value)
        for key in "types", "knobs", "timing":
            if key in self.keys:
                document[key] = self._table(key, self.keys[key])
        kernels = self.keys["kernel"].items()
        document["kernel"] = {name: self._table("kernel", table) for name, table in kernels}
        return f"#:schema ./{SCHEMA_FILE}\n{document.as_string()}"

    def _table(self, place: str, values: Mapping[str, Any]) -> Any:
        import tomlkit

        table = tomlkit.table()
        for key, value in values.items():
            table[key] = item = inline(value)
            if remark := self.remarks.get(f"{place}.{key}"):
                item.comment(_one_line(remark))
        return table

    def _item(self, key: str, value: Any) -> Any:
        """A top-level value with its remarks. Each argument, config and rule has its own line."""
        if key not in ("args", "configs", "rules") or not value:
            item = inline(value)
            return item.comment(_one_line(self.remarks[key])) if key in self.remarks else item
        array = inline([])
        for each in value:
            remark = self.remarks.get(f"args.{each['name']}", "") if key == "args" else ""
            array.add_line(inline(each), indent="  ", comment=_one_line(remark) or None)
        array.add_line(indent="")
        return array


def read_source(
    folder: Path, source: str, may_be_missing: bool = False
) -> tuple[dict[str, bytes], list[str]]:
    """A source file with the local headers that it includes, and the names of the other headers."""

    def read(path: str) -> bytes | None:
        file = folder / path
        if (may_be_missing or path != source) and not (is_inside(path) and file.is_file()):
            return None
        return read_whole(file, MAX_BYTES, "Name a kernel's source.")

    try:
        closure = source_closure(source, [], read)
        return {path: read(path) or b"" for path in closure.paths}, closure.system_headers
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be read: {error.strerror}.") from None


def inline(value: Any) -> Any:
    """The value as a tomlkit item on one line. Left alone, tomlkit gives each dict a [header]."""
    import tomlkit

    if isinstance(value, Mapping):
        table = tomlkit.inline_table()
        table.update({key: inline(each) for key, each in value.items()})
        return table
    if isinstance(value, list | tuple):
        array = tomlkit.array()
        array.extend(map(inline, value))
        return array
    return tomlkit.item(value)


def toml_of(value: Any) -> str:
    """The value as TOML text on one line."""
    return str(inline(value).as_string())


def reference_stub(function: str, args: list[dict[str, Any]]) -> str:
    inputs = [arg["name"] for arg in args if arg.get("role") not in ("out", "local")]
    outputs = ", ".join(f'"{arg["name"]}": ...' for arg in args if "out" in arg.get("role", ""))
    return (
        f"def {function}({', '.join(inputs)}):\n"
        '    """What the kernel should compute. Arrays are shaped as in task.toml."""\n'
        '    raise NotImplementedError("it is yet to be written")\n'
        f"    return {{{outputs}}}\n"
    )


def _one_line(text: str) -> str:
    return "".join(each if each.isprintable() else " " for each in text)
