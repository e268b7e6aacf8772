"""Digests of tileprof's own source: what a kernel is made from, and the whole package."""

import ast
import hashlib
import threading
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parents[2]
_COMPILER = f"{__package__}.compiler"
_BLOCKS = (ast.stmt, ast.excepthandler, ast.match_case)
_parsing = threading.Lock()  # Python 3.11.7 raises SystemError if two threads parse at once.

Name = tuple[str, ...]  # of a module, from the package's own name on


def source_files(module: str, package: Path = _PACKAGE) -> list[Path]:
    """Return the files of the package that importing the module, and calling it, may run."""
    found: set[Path] = set()
    waiting = [tuple(module.split("."))]
    top = waiting[0][0]
    while waiting:
        name = waiting.pop()
        path = _file(package, name) if name[:1] == (top,) else None
        if path and path not in found:
            found.add(path)
            waiting += [name[:-1], *_imports(path, name if path.stem == "__init__" else name[:-1])]
    return sorted(found)


def _file(package: Path, name: Name) -> Path | None:
    base = package.joinpath(*name[1:])
    return next(filter(Path.is_file, (base / "__init__.py", base.with_suffix(".py"))), None)


@cache
def _imports(path: Path, parent: Name) -> list[Name]:
    """Whatever is imported from a module may be a module too."""
    names: list[Name] = []
    with _parsing:
        tree = ast.parse(path.read_bytes())
    for node in _statements(tree):
        if isinstance(node, ast.Import):
            names += [tuple(alias.name.split(".")) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            start = parent[: len(parent) + 1 - node.level] if node.level else ()
            base = (*start, *(node.module.split(".") if node.module else ()))
            names += [base, *((*base, alias.name) for alias in node.names)]
    return names


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """Yield those at any depth, except what only a type checker reads."""
    children: Iterable[ast.AST] = ast.iter_child_nodes(node)
    if isinstance(node, ast.If) and getattr(node.test, "id", "") == "TYPE_CHECKING":
        children = node.orelse
    for child in children:
        if isinstance(child, _BLOCKS):
            yield child
            yield from _statements(child)


def _digest(files: Iterable[Path]) -> str:
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in files)).hexdigest()


@cache
def kernel_digest(module: str) -> str:
    return _digest(sorted({*source_files(module), *source_files(_COMPILER)}))


@cache
def package_digest() -> str:
    """Of all that a cluster's workers run."""
    return _digest(
        x for name in ("ops", "profiles") for x in sorted(_PACKAGE.glob(f"{name}/**/*.py"))
    )
