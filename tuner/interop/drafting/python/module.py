"""A kernel in its Python file: which function it is, what its decorators say, and a copy of it."""

import ast
import importlib.util
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tuner.core.config import Config, Value, key_of
from tuner.core.errors import InputError, suggestion
from tuner.core.reading import read_whole
from tuner.interop.drafting.draft import Draft
from tuner.interop.drafting.python.reader import Reader, Scope, names_in, parameters_of
from tuner.interop.drafting.python.values import UNKNOWN, Imported, TritonConfig
from tuner.interop.formats.triton import configs_of, with_options
from tuner.task.files import MAX_BYTES, module_closure, parse_module

_AUTOTUNE = "configs", "key", "prune_configs_by", "reset_to_zero", "restore_value"
_HOOKS = "prune_configs_by", "pre_hook", "post_hook"
_SWITCH = re.compile(r"^(use|with|do|enable|is|has)_", re.I)


class PythonKernel:
    """A function at the top level of a file. `tuning` has the arguments of its `autotune`."""

    def __init__(self, file: Path, entry: str | None) -> None:
        self.file = file
        self.tree = parse_module(code := _read(file), str(file))
        self._lines = importlib.util.decode_source(code).split("\n")
        imports = ast.walk(self.tree)
        self._imports = [each for each in imports if isinstance(each, ast.Import | ast.ImportFrom)]
        self._imported: Scope = ChainMap()
        Reader().run_until(self._imports, self.tree, self._imported)
        self.functions = {f.name: f for f in self.tree.body if isinstance(f, ast.FunctionDef)}
        self.node = self._entry(entry)
        self.name, self.parameters = self.node.name, parameters_of(self.node.args)
        self.is_triton = self._is_jit(self.node)
        self.autotune = self._decorator(self.node, r"(triton|tuner)\b.*\.autotune")
        self._reader, self._scope = Reader(), ChainMap[str, Any]({"__name__": "__main__"})
        self._reader.run_until(self.tree.body, self.node, self._scope)
        self.defaults = self._reader.defaults(self.node.args, self._scope)
        self.tuning = self._arguments(self.autotune, _AUTOTUNE)
        heuristics = self._decorator(self.node, r"triton\b.*\.heuristics")
        computed = self._arguments(heuristics, ["values"]).get("values")
        self.computed = list(computed) if isinstance(computed, dict) else []

    def listed(self, argument: str) -> list[str]:
        """The parameters that an argument of `autotune`, such as `key`, names."""
        names = self.tuning.get(argument)
        return [n for n in names if n in self.parameters] if isinstance(names, list) else []

    def space(self, draft: Draft) -> list[str]:
        """Puts the decorator's configs, or its knobs and rules, in the draft. Returns the knobs."""
        if self.autotune is None:
            return []
        listed, knobs, rules = (self.tuning.get(key) for key in ("configs", "knobs", "rules"))
        if configs := self._configs(listed):
            draft.keys |= {"baseline": configs[0], "configs": configs}
        elif isinstance(knobs, dict) and knobs and all(map(_is_value_list, knobs.values())):
            draft.keys["knobs"] = {name: _knob_table(values) for name, values in knobs.items()}
        elif listed is not None or knobs is not None:
            draft.left.append(
                f"The list on line {self.autotune.lineno} of {self.file.name} cannot be read "
                "without running the file. Write it as configs = [{ ... }], in place of [knobs]."
            )
            return []
        if _is_value_list(rules):
            draft.keys["rules"] = rules
        elif rules:
            draft.left.append("The decorator's rules cannot be read. Copy them to rules.")
        inside = [getattr(c, "options", {}) for c in listed] if isinstance(listed, list) else []
        if hooks := [h for h in _HOOKS if any(each.get(h) for each in [self.tuning, *inside])]:
            draft.left.append(f"Not carried over: {', '.join(hooks)}. Use rules, or the launch.")
        note_guesses(self._reader.guesses, "the configs", draft)
        return list(configs[0] if configs else draft.keys.get("knobs", []))

    @property
    def is_safe_to_import(self) -> bool:
        """Whether its top level only imports, defines, and assigns without a call."""

        def is_quiet(node: ast.stmt) -> bool:
            if isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'":
                return not node.orelse
            is_definition = isinstance(node, ast.FunctionDef | ast.ClassDef)
            return is_definition or ast.Call not in map(type, ast.walk(node))

        return self.autotune is None and all(map(is_quiet, self.tree.body))

    def add_launch(self, body: str, signature: Sequence[str], draft: Draft) -> dict[str, str]:
        """Adds a file with a copy of the kernel and a function to call it. Returns its table."""
        needed = self._needed([self.name])
        lines = [f"import {name}" for name in ("math", "triton") if f"{name}." in body]
        imports = dict.fromkeys([*(ast.unparse(n) for n in needed if _is_import(n)), *lines])
        rest = [node for node in needed if not _is_import(node)]
        entry = "launch_" if any("launch" in _bound(node) for node in rest) else "launch"
        about = f"{self.name} as copied by `fleet init`, and the call that Fleet times."
        parts = [
            "\n\n".join(filter(None, [f'"""{about}"""', "\n".join(imports)])),
            *map(self._text, rest),
            f"def {entry}({', '.join([*signature, '**meta'])}):\n{body}",
        ]
        draft.files[path := f"{self.name}_launch.py"] = "\n\n\n".join(parts).encode()
        draft.left.append(
            f"{path} has a copy of the kernel, so that {self.file.name} is never run. Edits to "
            f"{self.file.name} do not reach it."
        )
        for node in rest:
            is_call = not isinstance(node, ast.FunctionDef) and ast.Call in map(
                type, ast.walk(node)
            )
            if is_call and any(self._scope.get(n, UNKNOWN) is UNKNOWN for n in _bound(node)):
                draft.left.append(f"Check that every box can run the copy of line {node.lineno}.")
        return {"source": path, "entry": entry}

    def files_of(self, path: str, draft: Draft) -> dict[str, bytes]:
        """The task's source, with the modules beside the kernel's file that it imports."""

        def read(name: str) -> bytes | None:
            file = self.file.parent / name
            return draft.files.get(name) or (_read(file) if file.is_file() else None)

        return {name: read(name) or b"" for name in module_closure(path, read)}

    def _entry(self, entry: str | None) -> ast.FunctionDef:
        functions = self.functions
        if not functions:
            raise InputError(
                f"{self.file}: defines no function at its top level. Put the kernel there."
            )
        if entry is not None:
            if entry not in functions:
                remedy = suggestion(entry, functions)
                raise InputError(
                    f"--entry: {self.file} has no top-level function {entry!r}. {remedy}"
                )
            return functions[entry]
        found = [f for f in functions.values() if self._is_jit(f)]
        marks = r"numba\b.*jit|tuner\.autotune"
        found = found or [f for f in functions.values() if self._decorator(f, marks)]
        found = found or [f for f in functions.values() if f.args.defaults or f.args.kwonlyargs]
        found = found or list(functions.values())
        helpers = {name for f in found for name in names_in(f) if name != f.name}
        found = [f for f in found if f.name not in helpers] or found
        if len(found) > 1:
            names = ", ".join(f.name for f in found)
            raise InputError(f"{self.file}: has several kernels: {names}. Choose one with --entry.")
        return found[0]

    def _is_jit(self, function: ast.FunctionDef) -> bool:
        return self._decorator(function, r"triton\b.*\.jit") is not None

    def _decorator(self, function: ast.FunctionDef, pattern: str) -> ast.expr | None:
        for each in function.decorator_list:
            found = Reader().known(
                each.func if isinstance(each, ast.Call) else each, self._imported
            )
            if isinstance(found, Imported) and re.fullmatch(pattern, found.name):
                return each
        return None

    def _arguments(self, decorator: ast.expr | None, names: Sequence[str]) -> dict[str, Any]:
        if not isinstance(decorator, ast.Call):
            return {}
        args, keywords = self._reader.arguments(decorator, self._scope)
        return dict(zip(names, args, strict=False)) | keywords

    def _configs(self, listed: Any) -> list[Config]:
        """The distinct configs, or none if one of them cannot be read."""
        members = []
        for each in listed if isinstance(listed, list) else []:
            if isinstance(each, TritonConfig):
                each = with_options(each.kwargs, each.options if self.is_triton else {})
            if not isinstance(each, dict) or not all(map(_is_member, each.items())):
                return []
            members.append(each)
        named = {name for each in members for name in each}
        defaults = {n: v for n, v in self.defaults.items() if n in named and _is_member((n, v))}
        configs = configs_of([defaults | each for each in members])
        if not self.is_triton:
            configs = [{n: v for n, v in each.items() if n in named} for each in configs]
        return list({key_of(each): each for each in configs if each}.values())

    def _needed(self, names: list[str]) -> list[ast.stmt]:
        """The top-level statements that bind these names, or names that those statements use."""
        found: dict[int, ast.stmt] = {}
        for name in names:  # The list grows as names are found.
            for index, node in enumerate(self.tree.body):
                if index not in found and name in _bound(node):
                    found[index] = node
                    names += (each for each in self._used(node) if each not in names)
        body = enumerate(self.tree.body)
        kept = (n for at, n in body if at in found or getattr(n, "module", "") == "__future__")
        return [_only(node, names) for node in kept]

    def _used(self, node: ast.stmt) -> Iterator[str]:
        if not isinstance(node, ast.FunctionDef):
            yield from names_in(node)
            return
        inner = [each for part in node.body for each in ast.walk(part)]
        own = {n.id for n in inner if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
        own |= {each.arg for each in ast.walk(node) if isinstance(each, ast.arg)}
        yield from (n.id for n in inner if isinstance(n, ast.Name) and n.id not in own)
        for part in [
            node.args,
            *(each for each in node.decorator_list if each is not self.autotune),
        ]:
            lambdas = [each for each in ast.walk(part) if isinstance(each, ast.Lambda)]
            given = {name for each in lambdas for name in parameters_of(each.args)}
            yield from (name for name in names_in(part) if name not in given)

    def _text(self, node: ast.stmt) -> str:
        """A function keeps its comments, and the kernel loses its `autotune`."""
        if not isinstance(node, ast.FunctionDef):
            return ast.unparse(node)
        kept = [f"@{ast.unparse(d)}" for d in node.decorator_list if d is not self.autotune]
        return "\n".join(kept + self._lines[node.lineno - 1 : node.end_lineno])


def note_guesses(guesses: Mapping[str, bool], what: str, draft: Draft) -> None:
    if guesses:
        taken = ", ".join(f"`{text}` is {str(truth).lower()}" for text, truth in guesses.items())
        draft.left.append(f"Check {what}: it is a guess that {taken}.")


def values_around(name: str, value: Any) -> list[Value]:
    """Values to try for a knob. The first is the file's own, if it has one."""
    if isinstance(value, bool) or (value is UNKNOWN and _SWITCH.match(name)):
        return [value is True, value is not True]
    if isinstance(value, int) and value > 0:
        return [value, *(each for each in (value // 2, value * 2, value * 4) if each)]
    return [value] if isinstance(value, Value) else [64, 32, 128]


def _read(file: Path) -> bytes:
    try:
        return read_whole(file, MAX_BYTES, "Name a kernel's source.")
    except OSError as error:
        raise InputError(f"{file}: cannot be read: {error.strerror}.") from None


def _is_member(pair: tuple[Any, Any]) -> bool:
    return isinstance(pair[0], str) and isinstance(pair[1], Value | None)


def _is_value_list(values: Any) -> bool:
    if isinstance(values, range):
        return bool(values) and values.step > 0
    return isinstance(values, list) and all(isinstance(each, Value) for each in values)


def _knob_table(values: list[Value] | range) -> Any:
    if isinstance(values, range):
        return {"min": values[0], "max": values[-1], "step": values.step}
    return values


def _is_import(node: ast.stmt) -> bool:
    return isinstance(node, ast.Import | ast.ImportFrom)


def _bound(node: ast.AST) -> set[str]:
    """The module's names that a top-level statement binds. A main block binds none."""
    match node:
        case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Name(name, ast.Store()):
            return {name}
        case ast.alias(name, alias):
            return {alias or name.partition(".")[0]}
        case ast.If(test) if "__name__" in names_in(test):
            return set()
        case ast.comprehension() | ast.For():
            return set()
    return {name for child in ast.iter_child_nodes(node) for name in _bound(child)}


def _only(node: ast.stmt, names: Sequence[str]) -> ast.stmt:
    """An import, with only the names that are needed."""
    if isinstance(node, ast.ImportFrom) and node.module != "__future__":
        return ast.ImportFrom(
            node.module, [a for a in node.names if _bound(a) & {*names}], node.level
        )
    if isinstance(node, ast.Import):
        return ast.Import([alias for alias in node.names if _bound(alias) & {*names}])
    return node
