"""The folder of compiled kernels. With the DSL's runtime in it, they run without the compiler.

version                               the DSL that last built here
<DSL version>/libcute_dsl_runtime.so
<DSL version>/<arch>/<key>.zip        see `artifact`
"""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import metadata, util
from pathlib import Path
from typing import NamedTuple

from ..ops.errors import MachineError
from ..ops.protocol import Kernel
from .artifact import Artifact

RUNTIME = "libcute_dsl_runtime.so"
_PACKAGE = Path(__file__).parent.parent
_RELATIVE_IMPORT = re.compile(r"^from (\.+)([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_VERSION = re.compile(r"\d+(\.\w+)+(\+[\w.]+)?")


class Usage(NamedTuple):
    kernels: int
    bytes: int


@cache
def installed_dsl() -> str | None:
    """The compiler's version, without importing it."""
    try:
        return metadata.version("nvidia-cutlass-dsl")
    except metadata.PackageNotFoundError:
        return None


def _installed_runtime() -> Path | None:
    spec = util.find_spec("nvidia_cutlass_dsl")
    folders = spec.submodule_search_locations or [] if spec else []
    return min(
        (path for at in folders for path in Path(at).glob(f"cu*/lib/{RUNTIME}")), default=None
    )


def source_files(module: str) -> list[Path]:
    """A module of this package and all that it imports at its top level, directly or not."""
    found: set[Path] = set()
    waiting = [_PACKAGE.joinpath(*module.split(".")[1:]).with_suffix(".py")]
    while waiting:
        path = waiting.pop()
        if path in found or not path.is_file():
            continue
        found.add(path)
        for dots, parent, names in _RELATIVE_IMPORT.findall(path.read_text(encoding="utf-8")):
            base = path.parents[len(dots) - 1].joinpath(*filter(None, parent.split(".")))
            waiting.append(base.with_name(f"{base.name}.py"))
            waiting += [base / f"{name}.py" for name in re.findall(r"\w+", names)]
    return sorted(found)


@cache
def _source_digest(module: str) -> bytes:
    files = [*source_files(module), Path(__file__).with_name("compiler.py")]
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in files)).digest()


def default_folder() -> Path:
    import platformdirs

    return platformdirs.user_cache_path("tileprof")


class Cache:
    def __init__(self, folder: Path | None = None) -> None:
        named = folder or os.environ.get("TILEPROF_CACHE_DIR")
        self.folder = (Path(named).expanduser() if named else default_folder()).absolute()
        self.version = installed_dsl() or self._recorded_version()

    def _recorded_version(self) -> str:
        try:
            return (self.folder / "version").read_text().strip()
        except (OSError, UnicodeError):
            return "unknown"

    def path(self, kernel: Kernel, arch: str) -> Path:
        key = hashlib.sha256(repr(kernel).encode() + _source_digest(kernel.module)).hexdigest()
        return self.folder / self.version / arch / f"{key[:32]}.zip"

    def load(self, kernel: Kernel, arch: str) -> Artifact | None:
        """None if the entry is missing or damaged."""
        try:
            return Artifact.from_bytes(self.path(kernel, arch).read_bytes())
        except OSError:
            return None

    @contextmanager
    def building(self, kernel: Kernel, arch: str) -> Iterator[None]:
        """Hold the entry's lock, so that racing runs compile it once."""
        from filelock import FileLock

        path = self.path(kernel, arch)
        with self._writing():
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds code that is run
            path.parent.mkdir(parents=True, exist_ok=True)
            lock = FileLock(path.with_suffix(".lock"))
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def store(self, kernel: Kernel, arch: str, artifact: Artifact) -> None:
        with self._writing():
            _write_atomically(self.path(kernel, arch), artifact.to_bytes())

    def runtime(self) -> Path:
        """The library that loads and launches the cached kernels."""
        path = _installed_runtime() or self.folder / self.version / RUNTIME
        if not path.is_file():
            raise MachineError(
                f"{self.folder} has no {RUNTIME}: use --mode=build where the DSL is installed"
            )
        return path

    def make_portable(self) -> None:
        """Add what a machine without the DSL needs besides the kernels."""
        source, target = _installed_runtime(), self.folder / self.version / RUNTIME
        if source is None or not target.parent.is_dir():
            return
        with self._writing():
            if not target.is_file() or target.stat().st_size != source.stat().st_size:
                _write_atomically(target, source.read_bytes())
            if self._recorded_version() != self.version:
                _write_atomically(self.folder / "version", self.version.encode())

    def _own_folders(self) -> list[Path]:
        """Only these are counted or cleared: the folder may have been named by mistake."""
        return [
            path
            for path in self.folder.glob("*")
            if _VERSION.fullmatch(path.name)
            and path.is_dir()
            and all(
                x.name == RUNTIME or x.name.startswith(("sm_", ".partial")) for x in path.iterdir()
            )
        ]

    def usage(self) -> Usage:
        files = [path for at in self._own_folders() for path in at.rglob("*") if path.is_file()]
        return Usage(sum(x.suffix == ".zip" for x in files), sum(x.stat().st_size for x in files))

    def clear(self) -> None:
        with self._writing():
            folders = self._own_folders()
            for folder in folders:
                shutil.rmtree(folder)
            if self._recorded_version() in (folder.name for folder in folders):
                (self.folder / "version").unlink()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise MachineError(
                f"cannot write to the cache {self.folder} ({error.strerror}); "
                "name another with --cache-dir"
            ) from None


def _write_atomically(path: Path, data: bytes) -> None:
    with tempfile.TemporaryDirectory(prefix=".partial", dir=path.parent) as folder:
        partial = Path(folder, "file")
        partial.write_bytes(data)
        partial.replace(path)
