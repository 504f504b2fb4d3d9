"""The files that travel with a task: found from what it names, and unpacked on each box."""

import ast
import posixpath
import re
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
_FOLDER_FLAGS = ("-I", "-isystem", "-iquote")


@dataclass(frozen=True)
class File:
    content: bytes
    executable: bool = False


@dataclass(frozen=True)
class Closure:
    """The paths that a source pulls in, and the headers that it leaves to the compiler."""

    paths: list[str]
    system_headers: list[str]


def is_inside(path: str) -> bool:
    clean = posixpath.normpath(path)
    return not (posixpath.isabs(clean) or clean.split("/")[0] == ".." or "\0" in clean)


def included_names(code: bytes) -> list[str]:
    return [name.decode(errors="replace") for name in _INCLUDE.findall(code)]


def source_closure(source: str, flags: Sequence[str], read: Read) -> Closure:
    """Follows every `#include`, taken or not: which are taken depends on the config."""
    folders = [*_include_folders(flags), ""]
    roots = [source, *(flag for flag in flags if not flag.startswith("-") and is_inside(flag))]
    paths = [
        posixpath.normpath(root) for root in roots if read(posixpath.normpath(root)) is not None
    ]
    system: set[str] = set()
    for path in paths:  # The list grows as headers are found.
        for name in included_names(read(path) or b""):
            homes = [posixpath.dirname(path), *folders]
            places = [posixpath.normpath(posixpath.join(home, name)) for home in homes]
            found = [p for p in places if not posixpath.isabs(p) and read(p) is not None]
            paths.extend(place for place in dict.fromkeys(found) if place not in paths)
            if not found:
                system.add(name)
    return Closure(paths, sorted(system))


def _include_folders(flags: Sequence[str]) -> Iterator[str]:
    for flag, following in zip(flags, [*flags[1:], ""], strict=False):
        for prefix in _FOLDER_FLAGS:
            if flag.startswith(prefix):
                yield flag.removeprefix(prefix) or following


def module_closure(module: str, read: Read) -> list[str]:
    """A Python file, with the modules beside it that it imports."""
    home, paths = posixpath.dirname(module), [module]
    for path in paths:  # The list grows as modules are found.
        for stem in _imported(read(path) or b"", path, home):
            for place in map(posixpath.normpath, (f"{stem}.py", f"{stem}/__init__.py")):
                if place not in paths and read(place) is not None:
                    paths.append(place)
    return paths


def named_files(words: Iterable[str], read: Read) -> list[str]:
    """The files that commands name, with the modules and headers that those pull in."""
    paths = []
    for path in (posixpath.normpath(word) for word in words if is_inside(word)):
        if len(path.encode()) > MAX_NAME_BYTES:
            continue
        if read(path) is not None:
            is_python = path.endswith(".py")
            paths += (
                module_closure(path, read) if is_python else source_closure(path, [], read).paths
            )
    return paths


def parse_module(code: bytes, place: str) -> ast.Module:
    if b"\0" in code:
        raise InputError(f"{place}: has null bytes, as UTF-16 does. Save it as UTF-8.")
    try:
        return ast.parse(code)
    except SyntaxError as error:
        raise InputError(f"{place}: line {error.lineno}: {error.msg}. Mend the Python.") from None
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
        raise InputError(
            f"{place}: the task has over {MAX_FILES:,} files. Leave data on the boxes."
        )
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
    """They come from the field, so nothing is written until every path has been looked at."""
    if len(files) > MAX_FILES:
        raise InputError(f"the task has over {MAX_FILES:,} files. Leave data on the boxes.")
    folders = {
        str(parent) for path in files for parent in PurePosixPath(posixpath.normpath(path)).parents
    }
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
