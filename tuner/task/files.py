"""Finds the files that a task needs, reads them, and unpacks them on each box."""

import ast
import posixpath
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from tuner.core.errors import InputError

MAX_BYTES = 64 * 2**20
MAX_FILES = 10_000
MAX_NAME_BYTES = 254

Read = Callable[[str], bytes | None]

_INCLUDE = re.compile(
    rb'^(?:\xef\xbb\xbf)?[ \t]*#[ \t]*include(?:_next)?[ \t]*["<]([^">\r\n\0]+)[">]', re.M
)
_TOO_MANY_FILES = f"the task has over {MAX_FILES:,} files. Leave data on the boxes."
_FOLDER_FLAGS = ("-I", "-isystem", "-iquote")


@dataclass(frozen=True)
class File:
    content: bytes
    executable: bool = False


@dataclass(frozen=True)
class Closure:
    """The task's files that a source includes, and the system headers that it includes."""

    paths: list[str]
    system_headers: list[str]


def is_inside(path: str) -> bool:
    clean = posixpath.normpath(path)
    return not (posixpath.isabs(clean) or clean.split("/")[0] == ".." or "\0" in clean)


def included_names(code: bytes) -> list[str]:
    return [name.decode(errors="replace") for name in _INCLUDE.findall(code)]


def source_closure(source: str, flags: Sequence[str], read: Read) -> Closure:
    """Follows every `#include`, also under `#if`, since the branch depends on the config."""
    folders = [*include_folders(flags), ""]
    roots = [source, *(flag for flag in flags if not flag.startswith("-") and is_inside(flag))]
    paths = [path for path in map(posixpath.normpath, roots) if read(path) is not None]
    system: set[str] = set()
    for path in paths:  # The list grows as headers are found.
        for name in included_names(read(path) or b""):
            searched = [posixpath.dirname(path), *folders]
            options = [posixpath.normpath(posixpath.join(folder, name)) for folder in searched]
            found = [p for p in options if not posixpath.isabs(p) and read(p) is not None]
            paths.extend(each for each in dict.fromkeys(found) if each not in paths)
            if not found:
                system.add(name)
    return Closure(paths, sorted(system))


def include_folders(flags: Sequence[str]) -> Iterator[str]:
    for flag, following in zip(flags, [*flags[1:], ""], strict=False):
        for prefix in _FOLDER_FLAGS:
            if flag.startswith(prefix):
                yield flag.removeprefix(prefix) or following


def module_closure(module: str, read: Read) -> list[str]:
    """A Python file, with the modules beside it that it imports."""
    home, paths = posixpath.dirname(module), [module]
    for path in paths:  # The list grows as modules are found.
        for stem in _imported(read(path) or b"", path, home):
            for file in map(posixpath.normpath, (f"{stem}.py", f"{stem}/__init__.py")):
                if file not in paths and read(file) is not None:
                    paths.append(file)
    return paths


def imported_packages(paths: Sequence[str], read: Read) -> list[str]:
    """The packages that these modules always import, besides Python's own and each other."""
    names: set[str] = set()
    for node in (node for path in paths for node in parse_module(read(path) or b"", path).body):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names.add(node.module or "")
    local = {part for path in paths for part in PurePosixPath(path).parent.parts}
    local |= {PurePosixPath(path).stem for path in paths}
    return sorted({name.partition(".")[0] for name in names} - local - sys.stdlib_module_names)


def named_files(words: Iterable[str], read: Read) -> list[str]:
    """The files that commands name, with the modules and headers that those import or include."""
    paths = []
    for path in (posixpath.normpath(word) for word in words if is_inside(word)):
        if len(path.encode()) > MAX_NAME_BYTES or read(path) is None:
            continue
        if path.endswith(".py"):
            paths += module_closure(path, read)
        else:
            paths += source_closure(path, [], read).paths
    return paths


def parse_module(code: bytes, place: str) -> ast.Module:
    if b"\0" in code:
        raise InputError(f"{place}: has null bytes, as UTF-16 does. Save it as UTF-8.")
    try:
        return ast.parse(code)
    except SyntaxError as error:
        raise InputError(f"{place}: line {error.lineno}: {error.msg}. Fix the Python.") from None
    except (RecursionError, MemoryError):
        raise InputError(f"{place}: is nested too deeply for Python's parser. Split it.") from None
    except ValueError as error:
        raise InputError(f"{place}: {error}. Save it as UTF-8.") from None


def _imported(code: bytes, path: str, home: str) -> Iterator[str]:
    for node in ast.walk(parse_module(code, path)):
        if isinstance(node, ast.Import):
            base, names = home, [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = posixpath.join(path, *[".."] * node.level) if node.level else home
            names = [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names]
        else:
            continue
        for parts in (name.split(".") for name in names):
            yield from (posixpath.join(base, *parts[: end + 1]) for end in range(len(parts)))


def gather(folder: Path, paths: Iterable[str], place: str) -> dict[str, File]:
    files, total = {}, 0
    if len(paths := sorted(set(paths))) > MAX_FILES:
        raise InputError(f"{place}: {_TOO_MANY_FILES}")
    for path in paths:
        if not is_inside(path):
            raise InputError(
                f"{place}: {path!r} lies outside the task's folder, so it cannot travel to other "
                "boxes. Copy it into the folder, or link to it from there."
            )
        status = (folder / path).stat()
        if (total := total + status.st_size) > MAX_BYTES:
            raise InputError(
                f"{place}: with {path!r} the task's files pass {MAX_BYTES >> 20} MiB. "
                "Leave large data on the boxes."
            )
        files[path] = File((folder / path).read_bytes(), bool(status.st_mode & 0o100))
    return files


def unpack(files: Mapping[str, File], folder: Path) -> None:
    """Writes a task's files. They come from the field, so every path is checked first."""
    if len(files) > MAX_FILES:
        raise InputError(_TOO_MANY_FILES)
    normal = (PurePosixPath(posixpath.normpath(path)) for path in files)
    folders = {str(parent) for path in normal for parent in path.parents}
    for path in files:
        if not is_inside(path):
            raise InputError(f"the task's file {path!r} would land outside its folder.")
        if posixpath.normpath(path) in folders or posixpath.normpath(path) == ".":
            raise InputError(f"the task's file {path!r} is also one of its folders.")
    for path, file in files.items():
        target = folder / posixpath.normpath(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(file.content)
        target.chmod(0o755 if file.executable else 0o644)
