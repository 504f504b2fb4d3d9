"""How a config reaches a command: as words in place of `{NAME}`, and as its environment."""

import json
import re
import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence

from tuner.core.config import Config, flags_of, macro_of

PROVIDED = "FLEET_FLAGS", "FLEET_CONFIG", "FLEET_DEVICE", "FLEET_PYTHON"

_NAME = re.compile(r"(?<!\$)\{(\w+)\}")
_WORDS = re.compile(r"\{\*(\w+)\}")


def placeholders(words: Iterable[str]) -> list[str]:
    return [name for word in words for name in _NAME.findall(word) + _WORDS.findall(word)]


def variables_of(config: Config, standing: Mapping[str, str]) -> dict[str, str]:
    """`standing` has the shape, the device, and an empty value for each knob that is inactive."""
    provided = {
        "FLEET_FLAGS": shlex.join(flags_of(config)),
        "FLEET_CONFIG": json.dumps(config),
        "FLEET_PYTHON": sys.executable,
    }
    return {**standing, **{name: macro_of(value) for name, value in config.items()}, **provided}


def expand(words: Sequence[str], variables: Mapping[str, str]) -> list[str]:
    """`{*NAME}` becomes as many words as its value has. A lone `{NAME}` that is empty goes."""
    expanded = []
    for word in words:
        if (several := _WORDS.fullmatch(word)) and several[1] in variables:
            expanded += _split(variables[several[1]])
        elif (text := _NAME.sub(lambda found: variables.get(found[1], found[0]), word)) or not word:
            expanded.append(text)
    return expanded


def _split(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:  # A lone quote is only a character.
        return text.split()
