"""What the GPU compilers share: launch statistics, argument checks and the manifest."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path

from tuner.backends.arguments import no_entry
from tuner.backends.base import Binary, Plans, Source, plans_from
from tuner.backends.macros import template_knobs
from tuner.backends.toolchain import file_hashes, system_file_paths
from tuner.core.config import Config, digest_of, flags_of
from tuner.core.errors import InputError
from tuner.core.problem import Launch
from tuner.core.trial import FLOORS, Refused

AXES = "xyz"


@dataclass(frozen=True)
class Manifest:
    """What the runtime needs to know of a binary. `symbols` has each entry's name in it.

    `globals` has likewise those that arguments fill. `prelude` was compiled before the source.
    """

    plans: Plans
    source: str
    options: list[str] = field(default_factory=list)
    symbols: dict[str, str] = field(default_factory=dict)
    globals: dict[str, str] = field(default_factory=dict)
    prelude: str = ""

    @classmethod
    def of(cls, binary: str) -> "Manifest":
        plain = json.loads(Path(f"{binary}.json").read_text())
        return cls(**plain | {"plans": plans_from(plain["plans"])})


@dataclass(frozen=True)
class CompilerOutput:
    """The result of NVRTC or hiprtc. `code` is empty if the build failed."""

    log: str
    code: bytes = b""
    symbols: dict[str, str] = field(default_factory=dict)
    ptx: str = ""


class GpuCompiler:
    def __init__(self, source: Source) -> None:
        self._source = source

    def identify(self, config: Config) -> str:
        """A digest of the knobs that the source names, or of all if it pastes tokens."""
        text = self._all_text
        return digest_of({k: v for k, v in config.items() if k in text or "##" in text})

    def files(self) -> list[str]:
        return sorted(set(map(str, self._system_paths(self._flags))))

    @cached_property
    def _text(self) -> str:
        return self._read(self._source.path)

    @cached_property
    def _all_text(self) -> str:
        source = self._source
        outside = "##" if any(flag.startswith("-I/") for flag in source.flags or []) else ""
        return "\n".join([*map(self._read, source.files), *(source.flags or []), outside])

    def _after(self, prelude: str) -> str:
        """The source after these lines, with its own line numbers."""
        return f'{prelude}#line 1 "{self._source.path}"\n{self._text}' if prelude else self._text

    @cached_property
    def _template_knobs(self) -> set[str]:
        return template_knobs(self._source)

    def _macro_flags(self, config: Config) -> list[str]:
        return flags_of({k: v for k, v in config.items() if k not in self._template_knobs})

    def _read(self, path: str) -> str:
        return Path(self._source.folder, path).read_text("utf-8-sig", errors="replace")

    @property
    def _flags(self) -> list[str]:
        """The task's flags and header folders. A builder runs in the task's folder."""
        beside = Path(self._source.path).parent.as_posix()
        return [*(self._source.flags or []), *dict.fromkeys([f"-I{beside}", "-I."])]

    def _system_hashes(self, flags: Sequence[str]) -> list[str]:
        return file_hashes(self._system_paths(flags))

    def _system_paths(self, flags: Sequence[str]) -> list[Path]:
        folders = [Path(flag[2:]) for flag in flags if flag.startswith("-I/")]
        return system_file_paths(self._source.system_headers, folders, [])

    def _binary(
        self,
        file: Path,
        machine_code: bytes,
        manifest: Manifest,
        statistics: Iterable[Mapping[str, int]],
        launch_error: Iterable[str | None] = (),
    ) -> Binary:
        Path(f"{file}.json").write_text(json.dumps(asdict(manifest)))
        tuned = list(map(asdict, manifest.plans[0]))
        code = digest_of(hashlib.sha256(machine_code).hexdigest(), tuned)
        return Binary(str(file), code, worst(statistics), next(filter(None, launch_error), ""))

    def _no_entry(self, entry: str, how: str) -> Refused:
        return no_entry(self._source.path, how, entry)


def bad_option(log: str) -> InputError:
    return InputError(f"{log.strip().splitlines()[0]}. Fix the kernel's flags.")


def wrong_target(built_for: str, arch: str, flag: str) -> InputError:
    return InputError(
        f"the kernel's flags build for {built_for}, and {arch} cannot load that. Remove {flag} "
        "from them: Fleet sets it for each device."
    )


def launches_of(plans: Plans) -> list[Launch]:
    return [launch for plan in plans for launch in plan]


def entries_of(plans: Plans) -> list[str]:
    return list(dict.fromkeys(launch.entry for launch in launches_of(plans)))


def launch_limits(threads: int, block: Sequence[int], grid: Sequence[int]) -> dict[str, int]:
    limits = {f"block_{axis}": int(most) for axis, most in zip(AXES, block, strict=False)}
    limits |= {f"grid_{axis}": int(most) for axis, most in zip(AXES, grid, strict=False)}
    return limits | {"threads": threads}


def launch_statistics(plans: Plans, limits: Mapping[str, int]) -> dict[str, int]:
    """The statistics known without a build. An extent is listed only if it is over its limit."""
    found = []
    for launch in launches_of(plans):
        extents = launch_limits(launch.threads, launch.block, launch.grid).items()
        over = {name: n for name, n in extents if name == "threads" or n > limits.get(name, n)}
        found.append(over | ({"shared_bytes": launch.shared_bytes} if launch.shared_bytes else {}))
    return worst(found)


def worst(statistics: Iterable[Mapping[str, int]]) -> dict[str, int]:
    found: dict[str, int] = {}
    for each in statistics:
        for name, value in each.items():
            found[name] = (min if name in FLOORS else max)(value, found.get(name, value))
    return found


def over_bound(launch: Launch, most: int | None) -> str | None:
    if most is None or launch.threads <= most:
        return None
    return f"{launch.entry} was built for blocks of up to {most} threads, not {launch.threads}"


def integer_headers() -> dict[str, str]:
    """Replacements for <stdint.h> and <cstdint>: run-time compilers have no system headers."""
    sizes = {8: "char", 16: "short", 32: "int", 64: "long long"}
    lines = [
        "#pragma once",
        *(f"typedef signed {name} int{bits}_t;" for bits, name in sizes.items()),
        *(f"typedef unsigned {name} uint{bits}_t;" for bits, name in sizes.items()),
        "typedef uint64_t uintptr_t;",
        "typedef int64_t intptr_t;",
        *(f"namespace std {{ using ::{u}int{bits}_t; }}" for bits in sizes for u in ("", "u")),
    ]
    for bits in sizes:
        most, suffix = 2 ** (bits - 1) - 1, "LL" if bits == 64 else ""
        limits = {
            f"INT{bits}_MAX": f"{most}{suffix}",
            f"INT{bits}_MIN": f"(-{most}{suffix} - 1)",
            f"UINT{bits}_MAX": f"{2 * most + 1}{'U' if bits >= 32 else ''}{suffix}",
        }
        lines += [f"#ifndef {name}\n#define {name} {text}\n#endif" for name, text in limits.items()]
    return {"stdint.h": "\n".join(lines) + "\n", "cstdint": "#include <stdint.h>\n"}
