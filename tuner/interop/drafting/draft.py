"""A task file that a person is to finish."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

SCHEMA_FILE = "task.schema.json"


@dataclass
class Draft:
    """`keys` are the task's. `remarks` go beside the key or the argument of that name.

    `left` says what a person still has to do, and `files` go beside the task's.
    """

    keys: dict[str, Any]
    remarks: dict[str, str] = field(default_factory=dict)
    left: list[str] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)
    origin: str = ""

    def toml(self) -> str:
        lines = [f"#:schema ./{SCHEMA_FILE}", *[_comment(self.origin)] * bool(self.origin)]
        if self.left:
            lines += ["# Left to do:", *(_comment(f"- {each}") for each in self.left)]
        keys = dict(self.keys)
        tables: dict[str, Any] = {
            name: keys.pop(name) for name in ("knobs", "timing") if name in keys
        }
        tables |= {f"kernel.{name}": table for name, table in keys.pop("kernel").items()}
        lines += ["", *self._lines(keys, "")]
        for name, table in tables.items():
            lines += ["", f"[{name}]", *self._lines(table, f"{name}.")]
        return "\n".join(lines) + "\n"

    def _lines(self, table: Mapping[str, Any], path: str) -> list[str]:
        lines = []
        for key, value in table.items():
            if not path and key in ("args", "rules") and value:
                names = [f"args.{item['name']}" if key == "args" else "" for item in value]
                items = zip(value, map(self._remark, names), strict=True)
                lines += [f"{key} = [", *(f"  {toml_of(v)},{remark}" for v, remark in items), "]"]
            else:
                lines.append(f"{_key(key)} = {toml_of(value)}{self._remark(path + key)}")
        return lines

    def _remark(self, name: str) -> str:
        return f"  {_comment(self.remarks[name])}" if name in self.remarks else ""


def toml_of(value: Any) -> str:
    if isinstance(value, Mapping):
        pairs = ", ".join(f"{_key(key)} = {toml_of(each)}" for key, each in value.items())
        return f"{{ {pairs} }}" if pairs else "{}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(toml_of, value))}]"
    if isinstance(value, float):
        return repr(value)
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _key(key: str) -> str:
    return key if key.isascii() and key.isidentifier() else toml_of(key)


def _comment(text: str) -> str:
    return "# " + "".join(each if each.isprintable() else " " for each in text)
