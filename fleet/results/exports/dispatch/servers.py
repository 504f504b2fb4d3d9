"""A dispatch as the config files of vLLM's and SGLang's fused MoE and block FP8 kernels.

Their loaders take the entry of the nearest M, so the entries are placed where the rule changes.
"""

import json
import logging
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata
from itertools import pairwise

from fleet.field.records import DispatchRecord
from tuner.core.config import Config, Shape, Value, key_of, label_of
from tuner.core.errors import InputError, suggestion
from tuner.interop.dispatch.rule import Chooser

VLLM, SGLANG = "vllm", "sglang"
_NEEDED = "BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "GROUP_SIZE_M"
# Each is passed to the Triton kernel, which refuses any other.
_OPTIONAL = "num_warps", "num_stages", "num_ctas", "waves_per_eu", "matrix_instr_nonkdim", "kpack"
_SIZES = "M", "E", "N", "K"
_WORDS = "dtype", "block_shape", "device_name", "triton"

log = logging.getLogger(__name__)


def as_server_files(
    server: str, records: Sequence[DispatchRecord], given: Mapping[str, str]
) -> dict[str, str]:
    """Each file's text, by its path in the server's folder. `given` is from `--with`."""
    files: dict[str, str] = {}
    for record in records:
        writer = _Writer(server, record, given)
        for path, shape in writer.files():
            if path in files:
                raise InputError(
                    f"--with: {path} would be written for several shapes or devices, such as "
                    f"{label_of(record.rule.as_written(shape))} on {record.target.where}. Fix the "
                    "other variables with --with NAME=VALUE, or choose with --device."
                )
            files[path] = json.dumps(writer.entries(shape), indent=4) + "\n"
    return files


class _Writer:
    def __init__(self, server: str, record: DispatchRecord, given: Mapping[str, str]) -> None:
        self._server, self._target, self._given = server, record.target, given
        self._rule, self._chooser = record.rule, Chooser(record.rule)
        variables = record.rule.variables
        known = [*_SIZES, *_WORDS, *_NEEDED, *_OPTIONAL, *variables]
        for key in (key for key in given if key not in known):
            raise InputError(f"--with: there is no {key!r}. {suggestion(key, known)}")
        if (tokens := given.get("M", "M")) not in variables or tokens in record.rule.values:
            raise InputError(
                f"--with: the files are by the number of tokens, and the task has no size "
                f"{tokens!r}. Name it, as in --with M={variables[0]}."
            )
        self._tokens, self._knobs = tokens, self._knob_sources()

    def files(self) -> Iterator[tuple[str, Shape]]:
        """A path for each tuned shape, apart from its number of tokens."""
        rule, fixed = self._rule, {self._tokens: 1}
        for name, text in self._given.items():
            if name in rule.variables and text not in rule.variables:
                words = list(map(str, rule.values.get(name, [])))
                if words and text not in words:
                    raise InputError(f"--with: no {name} is {text!r}. {suggestion(text, words)}")
                fixed[name] = words.index(text) if words else _whole(name, text)
        shapes = (rule.shape_of(sizes) | fixed for sizes in rule.shapes)
        for shape in {key_of(shape): shape for shape in shapes}.values():
            yield self._path(rule.as_written(shape)), shape

    def entries(self, shape: Shape) -> dict[str, Config]:
        """Each entry is legal at every M that is nearest to it, up to where shapes are far."""
        rule, tokens = self._rule, self._tokens
        most = max(1, rule.near[tokens][1])
        keys = {rule.shape_of(sizes)[tokens] for sizes in rule.shapes} | {1}
        for node in (node for node in rule.nodes if tokens in node.names and not node.multiple_of):
            last = node.at_most // max(1, math.prod(shape[k] for k in node.names if k != tokens))
            sides = {self._chooser.index(shape | {tokens: m}) for m in (last, last + 1)}
            keys |= {last, last + 1} if len(sides) > 1 else set()
        ordered = sorted(m for m in keys if 0 < m <= most)
        ends = [0, *((a + b) // 2 for a, b in pairwise(ordered)), most]
        spans = ((low + 1, high) for low, high in pairwise(ends))
        return {str(m): self._entry(shape, m, span) for m, span in zip(ordered, spans, strict=True)}

    def _entry(self, shape: Shape, tokens: int, span: tuple[int, int]) -> Config:
        shape = shape | {self._tokens: tokens}
        spans = {name: (size, size) for name, size in shape.items()} | {self._tokens: span}
        is_weight_only = re.search(r"dtype=int._w.a16", self._path(self._rule.as_written(shape)))
        # vLLM's kernel for quantised weights has no default for it.
        more = {"SPLIT_K": 1} if self._server == VLLM and is_weight_only else {}
        for legality in map(self._chooser.legality.__getitem__, self._chooser.order(shape)):
            if legality.allows(shape) and legality.allows_all(spans):
                config = legality.config_at(shape)
                values = {
                    k: config.get(v) if isinstance(v, str) else v for k, v in self._knobs.items()
                }
                return {key: value for key, value in values.items() if value is not None} | more
        raise InputError(
            f"{self._target.title}: {self._server} would use one config "
            f"for every {self._tokens} from {span[0]} to {span[1]}, and none is legal at them all. "
            f"Tune a config whose rules do not depend on {self._tokens}."
        )

    def _knob_sources(self) -> dict[str, str | int]:
        """The knob or the number for each key of an entry."""
        knobs = list(dict.fromkeys(k for each in self._rule.variants for k in each.config))
        by_word = {_plain(knob): knob for knob in knobs}
        found: dict[str, str | int] = {}
        for key in *_NEEDED, *_OPTIONAL:
            if (text := self._given.get(key, by_word.get(_plain(key)))) is not None:
                found[key] = text if text in knobs else _whole(key, text)
            elif key in _NEEDED:
                raise InputError(
                    f"--with: {self._server} needs {key}, and the task has no such knob. Name its "
                    f"knob or give a number: --with {key}=VALUE."
                )
        if unused := [knob for knob in knobs if knob not in found.values()]:
            log.warning(
                "%s has no use for %s, so they are left out.", self._server, ", ".join(unused)
            )
        return found

    def _path(self, shape: Mapping[str, Value]) -> str:
        def value(key: str) -> str | None:
            text = self._given.get(key, key)
            return str(shape[text]) if text in shape else self._given.get(key)

        def size(key: str) -> int:
            if (text := value(key)) is None:
                raise InputError(
                    f"--with: the file's name needs {key}. Give a variable or a number: E and N "
                    "for a fused MoE, as in --with E=8; or N, K and block_shape for block FP8."
                )
            return _whole(key, text)

        is_moe, dtype, block = value("E") is not None, value("dtype"), self._block_shape()
        if dtype and not re.fullmatch(r"\w+", dtype, re.A):
            raise InputError(f"--with: dtype should be a word such as fp8_w8a8, not {dtype!r}.")
        if not (is_moe or block):
            size("E")
        parts = [f"{key}={size(key)}" for key in ("EN" if is_moe else "NK")]
        parts.append(f"device_name={self._device_name(is_moe)}")
        parts += [f"dtype={dtype or 'fp8_w8a8'}"] if dtype or not is_moe else []
        parts += [f"block_shape=[{block}]"] if block else []
        folder = f"configs/triton_{self._triton()}/" if is_moe and self._server == SGLANG else ""
        return f"{folder}{','.join(parts)}.json"

    def _block_shape(self) -> str:
        if (text := self._given.get("block_shape")) is None:
            return ""
        if not (found := re.fullmatch(r"\[?([1-9]\d*) *[x,] *([1-9]\d*)\]?", text, re.A)):
            raise InputError(f"--with: block_shape should be like 128x128, not {text!r}.")
        return (", " if self._server == SGLANG else ",").join(found.groups())

    def _device_name(self, is_moe: bool) -> str:
        name = self._given.get("device_name", self._target.device)
        if re.fullmatch(r"gfx\w+", name) and "device_name" not in self._given:
            raise InputError(
                f"--with: {self._server} knows {name} by its product name. Give that, as in "
                "--with device_name=AMD_Instinct_MI300X."
            )
        name = re.sub(r"[\s/\0]+", "_", name)
        return (
            "NVIDIA_H200" if is_moe and self._server == VLLM and "H200" in name.split("_") else name
        )

    def _triton(self) -> str:
        try:
            version = self._given.get("triton") or metadata.version("triton").partition("+")[0]
        except metadata.PackageNotFoundError:
            version = ""
        if not re.fullmatch(r"\d+(\.\d+)+", version, re.A):
            raise InputError(
                "--with: SGLang has a folder for each version of Triton. Give the server's, as in "
                "--with triton=3.4.0."
            )
        return version.replace(".", "_")


def _plain(name: str) -> str:
    """BLOCK_M is BLOCK_SIZE_M."""
    return name.upper().replace("_SIZE", "")


def _whole(key: str, text: str) -> int:
    if not re.fullmatch(r"\d{1,18}", text, re.A):
        raise InputError(f"--with: {key} should be a name of the task's or a number, not {text!r}.")
    return int(text)
