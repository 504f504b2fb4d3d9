"""Reads `advisors.toml`, and finds the model that each advisor uses after training.

No error message repeats a value from the file, since it may be a misplaced API key.
"""

import os
import re
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import pydantic
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, JsonValue

from fleet.advisors.records import Cycle, CycleOutcome, in_order
from fleet.field.base import Readable
from fleet.field.codec import fetch_all
from tuner.core.errors import InputError, suggestion
from tuner.core.home import home_path
from tuner.core.reading import read_whole
from tuner.task.file import MAX_TOML_BYTES
from tuner.task.parse import parse_toml

FORMAT = 1
TABLE_HINT = 'Give each a table such as [advisor.local], with url, model and family = "llama".'
_RESERVED_OPTIONS = "model", "messages", "stream", "n", "max_tokens", "max_completion_tokens"


def _url(text: str) -> str:
    try:
        parts = urlsplit(text)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not text.isprintable() or " " in text:
        raise ValueError("should be like http://127.0.0.1:8080/v1")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("should have no password or query. Pass a key through key_env")
    return text.rstrip("/").removesuffix("/chat/completions")


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
        raise ValueError("should be the name of a variable, such as OPENAI_API_KEY, and not a key")
    return name


def _options(options: dict[str, JsonValue]) -> dict[str, JsonValue]:
    if taken := [name for name in _RESERVED_OPTIONS if name in options]:
        raise ValueError(f"should leave out {taken[0]}, which Fleet sets")
    return options


_Listed = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
_Word = Annotated[str, Field(min_length=1, max_length=200)]


class _TomlTable(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)

    url: Annotated[list[Annotated[str, AfterValidator(_url)]], _Listed, Field(min_length=1)]
    model: _Word
    family: _Word
    key_env: Annotated[str, AfterValidator(_variable)] | None = None
    roles: Annotated[list[Literal["propose", "judge"]], _Listed] = ["propose", "judge"]
    timeout_s: float = Field(default=120, gt=0, le=3600)
    max_tokens: int = Field(default=1024, ge=1, le=10**7)
    tokens_per_day: int | None = Field(default=None, ge=0, le=10**15)
    parallel: int = Field(default=2, ge=1, le=64)
    options: Annotated[dict[str, JsonValue], AfterValidator(_options)] = {}


class Advisor(_TomlTable):
    """One advisor's settings. Each entry of `url` is a replica."""

    name: str

    @property
    def key(self) -> str:
        return os.environ.get(self.key_env or "", "").strip()


def advisors_file() -> Path:
    return home_path() / "advisors.toml"


def read_advisors() -> list[Advisor]:
    """The configured advisors. The list is empty if there is no file."""
    place = str(file := advisors_file())
    try:
        document = parse_toml(read_whole(file, MAX_TOML_BYTES, "Shorten it."), place)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise InputError(f"{place}: cannot be read: {error.strerror}.") from None
    if (version := document.pop("format", FORMAT)) != FORMAT:
        if isinstance(version, int) and version > FORMAT:
            raise InputError(f"{place}: was written for a newer Fleet. Upgrade this one.")
        raise InputError(f"{place}: format should be {FORMAT}.")
    tables = document.pop("advisor", {})
    if document:
        raise InputError(f"{place}: {next(iter(document))!r} is not an advisor. {TABLE_HINT}")
    if not isinstance(tables, dict) or not all(isinstance(t, dict) for t in tables.values()):
        raise InputError(f"{place}: an advisor lacks its name. {TABLE_HINT}")
    return [_advisor(name, table, f"{place}: advisor.{name}") for name, table in tables.items()]


def usable_advisors(names: list[str] | None = None, role: str | None = None) -> list[Advisor]:
    """The named advisors, or else all that have the role. Raises `InputError` if there are none."""
    file, known = advisors_file(), {advisor.name: advisor for advisor in read_advisors()}
    if not known:
        raise InputError(f"no advisor is named in {file}. {TABLE_HINT}")
    for name in names or ():
        if name not in known:
            raise InputError(f"{file} has no advisor {name!r}. {suggestion(name, known)}")
        if role not in (None, *known[name].roles):
            raise InputError(f"{file}: {name} does not have {role!r} among its roles.")
    chosen = [known[name] for name in dict.fromkeys(names or ())]
    if not (chosen := chosen or [each for each in known.values() if role in (None, *each.roles)]):
        raise InputError(f"{file}: no advisor has {role!r} among its roles. Add it.")
    if find_spec("httpx2") is None:
        raise InputError('advisors need an extra. In a clone, run: pip install ".[advisors]"')
    return chosen


def _advisor(name: str, table: dict[str, Any], place: str) -> Advisor:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}", name):
        raise InputError(f"{place}: a name is up to 40 letters, digits, - and _.")
    for key in table:
        if key in ("key", "api_key", "token"):
            remedy = "keep the key in a variable, and name that in key_env"
            raise InputError(f"{place}.{key}: {remedy}.")
        if key not in (known := _TomlTable.model_fields):
            raise InputError(f"{place}.{key}: is unknown. {suggestion(key, known)}")
    try:
        return Advisor(name=name, **table)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
    what = first["msg"].removeprefix("Input ").removeprefix("Value error, ")
    what = f"is missing. {TABLE_HINT}" if first["type"] == "missing" else f"{what}."
    raise InputError(f"{place}.{first['loc'][0]}: {what}")


def cycles_in(field: Readable) -> list[Cycle]:
    return in_order(fetch_all(field, Cycle))


def model_of(name: str, base: str, cycles: Iterable[Cycle]) -> str:
    """An advisor's current model. Cycles that started from another `base` model do not count."""
    changes = CycleOutcome.ADOPTED, CycleOutcome.REVERTED
    line = [c.new for c in cycles if (c.advisor, c.base) == (name, base) and c.outcome in changes]
    return line[-1] if line else base


def as_trained(advisors: Iterable[Advisor], cycles: Sequence[Cycle]) -> list[Advisor]:
    """The advisors with their current models. The field can change a model, but never a URL."""
    return [with_model(each, model_of(each.name, each.model, cycles)) for each in advisors]


def with_model(advisor: Advisor, model: str) -> Advisor:
    return advisor.model_copy(update={"model": model})


def is_trained(advisor: Advisor, cycles: Iterable[Cycle]) -> bool:
    return any(c.new == advisor.model and c.outcome is not CycleOutcome.REVERTED for c in cycles)
