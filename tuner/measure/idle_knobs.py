"""Finds the knobs that never reach the code.

A knob reaches the code if two configs that differ only in it build different programs. One build
shows that for most knobs. For the rest, it tries other values of the other knobs too.

OpenCL binaries cannot be compared, so there a knob is idle only if the preprocessor never expands
it. A command's knob is idle if no command or file of the task names it.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import chain, islice, product
from random import Random

from tuner.backends.base import Binary
from tuner.core.config import Config, Value, key_of
from tuner.core.errors import Halted
from tuner.core.trial import Refused
from tuner.isolate.child import Child, ChildDied, ChildTimeout, Halt
from tuner.measure.builds import HOST
from tuner.measure.workspace import Workspace
from tuner.space.space import Space
from tuner.space.values import Values
from tuner.task.mentions import SourceLine, lines_of

MAX_BUILT = 3
MAX_VALUES = 8
MAX_CONTEXTS = 32
# If time runs out, this many settings of the other knobs are enough to name a knob.
MIN_CONTEXTS = 6
DRAWS = 300

Comparison = Callable[[str, list[Config]], bool | None]
"""Whether configs that differ only in the knob build differently. None if none of them builds."""

_EQUALITY = re.compile(r"(\w+)\s*(?:==|>=|<=)\s*(\w+)")


def idle_knobs(
    workspace: Workspace, base: Config, halt: Halt, thorough: bool = True
) -> dict[str, str]:
    """For each knob, why it is idle, or "" if it is not. Halting leaves out the undecided ones.

    Unless `thorough`, only `MAX_BUILT` of the knobs that change the source's text are built.
    """
    task, backend = workspace.task, workspace.device.backend
    table, whole = task.spec.kernel[backend], task.space(backend, workspace.shape)
    # Another shape may allow a branch that this one forbids.
    rules = [rule for rule in whole.rules if not rule.names & whole.shape.keys()]
    space = Space(whole.knobs, rules, whole.shape, whole.when)
    formulas = key_of(table.model_dump(include={"grid", "block", "shared", "then", "macros"}))
    formulas += " ".join(["", table.function.partition("<")[2], *task.argument_knobs])
    steering = set(re.findall(r"\w+", formulas)).union(*(w.names for w in space.when.values()))
    names = [name for name, values in space.knobs.items() if len(values) > 1]
    names = [name for name in names if name not in steering]
    if not (workspace.backend.runtime and workspace.backend.compares_builds):
        return {name: table.why_idle(task, name) for name in names}
    lines = list(lines_of(task, task.sources(backend).paths))
    found: dict[str, str] = {}
    with suppress(Halted, ChildDied, ChildTimeout), ExitStack() as stack:
        differ: Comparison = partial(_builds_differ, workspace, halt)
        # OpenCL drivers put file names and the source itself in a binary, so any two differ.
        if by_expansion := backend == "opencl":
            options = {"part": workspace.backend.compiler, "source": workspace.source}
            child = stack.enter_context(closing(workspace.child(HOST, **options)))
            differ = partial(_is_expanded, child, workspace, halt)
        probes = {name: _KnobProbe(differ, space, lines, name) for name in names}
        for name in [name for name, probe in probes.items() if probe.is_unnamed]:
            found[name] = probes.pop(name).why_idle(base)
        names = sorted(probes, key=lambda name: probes[name].uses)
        pairs = {name: probes[name].group(base)[:2] for name in names}
        if not by_expansion:
            if not thorough and len(names) > MAX_BUILT:
                live = [name for name in names if _texts_differ(workspace, halt, pairs[name])]
                found |= dict.fromkeys(live[MAX_BUILT:], "")
                pairs = {name: pair for name, pair in pairs.items() if name not in found}
            workspace.builds.prepare(list(chain(*pairs.values())), halt)
        found |= {name: "" for name, pair in pairs.items() if pair[1:] and differ(name, pair)}
        for name in [name for name in pairs if name not in found]:
            found[name] = probes[name].why_idle(base)
    return found


def _texts_differ(workspace: Workspace, halt: Halt, pair: list[Config]) -> bool:
    try:
        return len({workspace.builds.identify(config, halt) for config in pair}) > 1
    except Refused:
        return False


def _builds_differ(workspace: Workspace, halt: Halt, knob: str, group: list[Config]) -> bool | None:
    programs = set()
    for config in group:
        if halt():
            raise Halted
        built = workspace.builds.get(config, halt).result
        programs.add(built.code if isinstance(built, Binary) else "")
        if len(programs) > 1:
            return True
    return False if any(programs) else None


def _is_expanded(
    child: Child, workspace: Workspace, halt: Halt, knob: str, group: list[Config]
) -> bool | None:
    limit_s = workspace.task.spec.limits.build
    with suppress(Refused):
        arguments = [workspace.macros(group[0]), knob]
        return bool(child.call("forward", halt, limit_s, step="expands", arguments=arguments))
    return None


class _KnobProbe:
    def __init__(
        self, differ: Comparison, space: Space, lines: Sequence[SourceLine], name: str
    ) -> None:
        self._differ, self._space, self._lines, self._name = differ, space, lines, name
        self._source = lines[0].path if lines else "the source"
        self._is_text = not any("\0" in line.text for line in lines)
        self.mentions = [line for line in lines if line.names(name)]
        compared = (each[name] for line in self.mentions if name in (each := self._tested(line)))
        self._values = [*compared, *_spread(space.knobs[name])]

    def group(self, context: Config) -> list[Config]:
        """The legal configs that differ from the context at most in this knob."""
        name, space = self._name, self._space
        values = [context.get(name, self._values[0]), *self._values]
        configs = (space.fitted(context | {name: value}) for value in values)
        return list({key_of(c): c for c in configs if name in c and c in space}.values())

    def why_idle(self, base: Config) -> str:
        compared = 0
        try:
            for group in islice(self._groups(base), MAX_CONTEXTS):
                if differ := self._differ(self._name, group):
                    return ""
                compared += differ is not None
                if compared and self.is_unnamed:
                    break
        except Halted:
            if compared < MIN_CONTEXTS:
                raise
        return self._reason(compared) if compared else ""

    @property
    def uses(self) -> int:
        """The lines of code that name it. A pragma may be ignored, and an override may hide all."""
        if any(line.overrides(self._name) for line in self.mentions):
            return 0
        return sum(not re.search(r"(?i)pragma|#\s*ifndef", line.text) for line in self.mentions)

    @property
    def is_unnamed(self) -> bool:
        pastes = any("##" in line.text for line in self._lines)
        return self._is_text and not self.mentions and not pastes

    def _reason(self, compared: int) -> str:
        name = self._name
        for line in (line for line in self.mentions if line.overrides(name)):
            is_define = re.match(r"\s*#\s*define", line.text)
            remedy = f"Put that line under #ifndef {name}" if is_define else "Remove that line"
            return f"{line.place} overrides it ({' '.join(line.text.split())[:80]}). {remedy}."
        if self._is_text and not self.mentions:
            return f"{self._source} never uses it. Use it, or remove the knob."
        tried = f" with {compared} settings of the other knobs" if compared > 1 else ""
        uses = [line for line in self.mentions if not re.match(r"\s*#\s*(ifn|def)", line.text)]
        places = ", ".join(line.place for line in (uses or self.mentions)[:3])
        remedy = f"See {places}" if places else "Check its name"
        return f"its values build the same program{tried}. {remedy}, or remove the knob."

    def _groups(self, base: Config) -> Iterator[list[Config]]:
        seen = set()
        for context in self._contexts(base):
            if len(group := self.group(context)) > 1:
                others = key_of(group[0] | {self._name: 0})
                if others not in seen:
                    seen.add(others)
                    yield group

    def _contexts(self, base: Config) -> Iterator[Config]:
        """Settings of the other knobs, first those in which this one is likeliest to matter."""
        yield base
        others = {name: values for name, values in self._space.knobs.items() if name != self._name}
        tested: Config = {}
        for line in self._lines:  # What the tests before each use of the knob ask for.
            tested |= self._tested(line)
            if line in self.mentions:
                yield base | tested
        for end in -1, 0:
            yield {name: values[end] for name, values in others.items()}
        if math.prod(map(len, others.values())) <= MAX_CONTEXTS:
            yield from (dict(zip(others, each, strict=True)) for each in product(*others.values()))
        else:
            rng = Random(0)
            yield from (self._space.draw(rng) for _ in range(DRAWS))

    def _tested(self, line: SourceLine) -> Config:
        """The values that the line compares knobs with."""
        knobs, found = self._space.knobs, {}
        for left, right in _EQUALITY.findall(line.text):
            for name, text in (left, right), (right, left):
                value = knobs[name].own(text.rstrip("uU") or text) if name in knobs else None
                if value is not None:
                    found[name] = value
        return found


def _spread(values: Values) -> list[Value]:
    """All of a few values. Of many, the first ones and some up to the last."""
    if len(values) <= MAX_VALUES:
        return list(values)
    half = MAX_VALUES // 2
    places = [*range(half), *((len(values) - 1) * (i + 1) // half for i in range(half))]
    return [values[at] for at in places]
