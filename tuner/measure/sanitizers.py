"""Runs a config under its backend's sanitizer, and reads what that finds."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

from tuner.backends.base import Binary
from tuner.backends.c.compiler import find_compiler
from tuner.backends.command.process import CommandResult
from tuner.core.config import Config, label_of
from tuner.core.errors import DeviceError, InputError
from tuner.core.trial import Refused, Rejection, Status
from tuner.isolate.child import ChildDied, ChildTimeout, Halt
from tuner.measure.workspace import Workspace

# How many times `limits.run` a sanitized run may take.
SLOWDOWN = 60
# Oclgrind is an interpreter. Of a larger launch, it runs the first and the last group.
MAX_INTERPRETED_BYTES = 2**18
MAX_DIAGNOSTIC = 4000


@dataclass(frozen=True)
class SanitizerTool:
    """`modes` has the options of each run. `finding` matches the report's first lines."""

    name: str
    install: str
    finding: str
    modes: tuple[tuple[str, ...], ...] = ((),)


_COMPUTE_SANITIZER = "--report-api-errors", "no", "--print-limit", "1", "--log-file", "{log}"
ADDRESS = SanitizerTool(
    "AddressSanitizer",
    "Install the compiler's library for -fsanitize=address",
    r"SUMMARY: AddressSanitizer: (.*)",
)
OCLGRIND = SanitizerTool(
    "oclgrind",
    "Install it (apt-get install oclgrind)",
    r"\A\s*+(?!OCLGRIND FATAL)(\S.*)(?:[\s\S]*?\n\s*(At line \d+).*\n\s*(.*))?",
    (("--data-races", "--max-errors", "1", "--log", "{log}"),),
)
COMPUTE_SANITIZER = SanitizerTool(
    "compute-sanitizer",
    "It is in the CUDA toolkit: put that on PATH, or name it in CUDA_HOME",
    r"(?m)^=+ ((?:Invalid |Barrier error|Out-of-range|Misaligned|Illegal |Stack overflow"
    r"|(?:Error|ERROR): Race).*)(?:\n=+ +((?:at|and) .*))?",
    tuple(("--tool", tool, *_COMPUTE_SANITIZER) for tool in ("memcheck", "racecheck", "synccheck")),
)
TOOLS = {"c": ADDRESS, "opencl": OCLGRIND, "cuda": COMPUTE_SANITIZER}


class Sanitizer:
    """Raises `InputError` if the workspace's backend has no sanitizer on this box."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._place, backend = f"{workspace.task.place}: sanitize", workspace.device.backend
        if backend not in TOOLS:
            raise InputError(
                f"{self._place}: [kernel.{backend}] has no sanitizer; only {', '.join(TOOLS)} do. "
                "Tune without it."
            )
        self._tool = tool = TOOLS[backend]
        self._passed: set[str] = set()
        self._program = None if tool is ADDRESS else _find(tool.name)
        if not (self._program or (tool is ADDRESS and _has_address_sanitizer(*find_compiler()))):
            raise InputError(
                f"{self._place}: {tool.name} is not installed here. {tool.install}, or tune "
                "without it."
            )

    def check(self, config: Config, binary: Binary, halt: Halt) -> None:
        """Raises `Refused` at a finding. Call it after the config has passed the usual check."""
        if binary.code not in self._passed:
            self._workspace.runner(halt, config)  # It saves the inputs.
            for index in *self._workspace.check_problems(config), 0:
                for mode in self._tool.modes:
                    self._run(config, binary, index, mode, halt)
            self._passed.add(binary.code)

    def _run(
        self, config: Config, binary: Binary, index: int, mode: tuple[str, ...], halt: Halt
    ) -> None:
        workspace, tool = self._workspace, self._tool
        problem = workspace.problems_of(config)[index]
        plans, at = workspace.plans(config), f"at {label_of(problem.shape)}"
        options = list(mode)
        if tool is OCLGRIND:
            limits = workspace.toolchain.limits
            options += ["--max-wgsize", str(limits["threads"])]
            options += ["--local-mem-size", str(limits["shared_bytes"])]
            options += ["--global-mem-size", str(2**27 + problem.size_bytes)]
            options += ["--constant-mem-size", str(2**16 + problem.size_bytes)]
            # A later launch may need all that an earlier one wrote.
            if problem.size_bytes > MAX_INTERPRETED_BYTES and len(plans[index]) == 1:
                options.append("--quick")
        with tempfile.TemporaryDirectory(dir=workspace.scratch) as folder:
            job, log = Path(folder, "job.json"), Path(folder, "log")
            keys = {
                "backend": workspace.device.backend,
                "source": workspace.source,
                "scratch": str(workspace.scratch),
                "config": config,
                "binary": binary.path,
                "plans": plans,
                "problem": problem,
                "index": index,
            }
            job.write_text(json.dumps(keys, default=asdict))
            words = [sys.executable, "-P", "-m", "tuner.measure.sanitized_call", str(job)]
            if self._program:
                words = [self._program, *(str(log) if o == "{log}" else o for o in options), *words]
            done = self._call(words, at, halt)
            logged = log.read_text(errors="replace") if log.exists() else ""
        report = logged if self._program else done.err
        if found := re.search(tool.finding, report):
            line = ", ".join(part.strip() for part in found.groups() if part)[:300]
            line = line.replace(f"{workspace.folder}/", "")
            cause = re.sub(r"\b(0x\w+|\d+)\b", "N", re.split(r" \S+:\d| \(", found[1])[0])
            detail = f"{tool.name} {at}: {line}"
            raise Refused(Rejection(Status.WRONG, cause, detail, report[:MAX_DIAGNOSTIC]))
        if done.status or "FATAL" in report:
            why = " ".join(report.split())[:300] if "FATAL" in report else done.last_line
            raise DeviceError(
                f"{tool.name} cannot run {label_of(config)} {at} ({why}). No config was rejected. "
                "Tune without sanitize."
            )

    def _call(self, words: list[str], at: str, halt: Halt) -> CommandResult:
        workspace = self._workspace
        limits = workspace.task.spec.limits
        limit_s = limits.build + SLOWDOWN * limits.run
        arguments = {"words": words, "folder": str(workspace.folder), "variables": {}}
        try:
            with closing(workspace.child("tuner.backends.command.process")) as child:
                return CommandResult(**child.call("run", halt, limit_s, **arguments))
        except ChildTimeout:
            raise InputError(
                f"{self._place}: {self._tool.name} took over {limit_s:g} s {at}. Raise limits.run, "
                "or tune a smaller shape."
            ) from None
        except ChildDied as death:
            raise DeviceError(f"{self._tool.name} ended its parent with {death.how}.") from None


@cache
def _has_address_sanitizer(*compiler: str) -> bool:
    command = [*compiler, "-fsanitize=address", "-x", "c", "-", "-o", os.devnull]
    empty = b"int main(void) { return 0; }"
    return not subprocess.run(command, input=empty, capture_output=True).returncode


def _find(name: str) -> str | None:
    homes = filter(None, [*map(os.environ.get, ("CUDA_HOME", "CUDA_PATH")), "/usr/local/cuda"])
    return shutil.which(name) or shutil.which(name, path=os.pathsep.join(f"{h}/bin" for h in homes))
