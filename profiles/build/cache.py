"""The folder of compiled kernels. With the DSL's runtime in it, they run without the compiler.

tileprof-toolchain                    names the toolchain that last built here
<toolchain>/libcute_dsl_runtime.so    a toolchain is named like 4.9.0-cu12-x86_64
<toolchain>/<arch>/<key>.zip          see `artifact`
"""

import hashlib
import os
import re
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ...ops.errors import MachineError, Refusal
from ...ops.protocol import Buildable
from ..atomic import write_atomically
from . import cache_files, toolchain
from .artifact import Artifact
from .sources import kernel_digest
from .toolchain import RUNTIME, Host, Toolchain

DEFAULT_LIMIT = 2**30  # of the kernels: about 35,000
_CLOCK_SLACK = 0.05  # seconds by which a file's time may lag


class Unwritable(MachineError):
    pass


class Usage(NamedTuple):
    kernels: int
    bytes: int


def default_folder() -> Path:
    import platformdirs

    return platformdirs.user_cache_path("tileprof")


def byte_count(text: str) -> int:
    """Of a size such as 500M or 2G; 0 if it is none."""
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([kmgt]?)(?:i?b)?", text.strip().lower())
    return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " ")) if match else 0


def _usual_limit() -> int:
    text = os.environ.get("TILEPROF_CACHE_LIMIT")
    if text and not byte_count(text):
        raise Refusal(f"TILEPROF_CACHE_LIMIT={text} is not a size such as 500M or 2G")
    return byte_count(text) if text else DEFAULT_LIMIT


class Cache:
    def __init__(self, folder: Path | None = None, limit: int | None = None) -> None:
        self.limit, self._opened, self._grew = limit or _usual_limit(), time.time(), False
        named = folder or os.environ.get("TILEPROF_CACHE_DIR")
        try:
            self.folder = (Path(named).expanduser() if named else default_folder()).absolute()
        except RuntimeError:
            raise Refusal(f"the cache folder {named} names a user who does not exist") from None
        self.toolchain = toolchain.installed() or Toolchain.parse(cache_files.recorded(self.folder))

    @property
    def _toolchain_folder(self) -> Path:
        return self.folder / str(self.toolchain)

    def path(self, kernel: Buildable, arch: str) -> Path:
        key = hashlib.sha256(f"{kernel!r}{kernel_digest(kernel.module)}".encode()).hexdigest()
        return self._toolchain_folder / arch / f"{key[:32]}.zip"

    def load(self, kernel: Buildable, arch: str) -> Artifact | None:
        """None if the entry is missing or damaged."""
        path = self.path(kernel, arch)
        with suppress(OSError):
            os.utime(path)  # `trim` goes by the last use
        try:
            return Artifact.from_bytes(path.read_bytes())
        except OSError:
            return None

    def exposure(self) -> str:
        """A warning, if other users could put code here."""
        with suppress(OSError):
            status = self.folder.stat()
            writers = stat.S_IWOTH | stat.S_IWGRP * (status.st_gid != os.getgid())
            if status.st_mode & writers or status.st_uid not in (0, os.getuid()):
                return f"other users can write to {self.folder}, and tileprof runs the code in it."
        return ""

    def _make_folder(self, folder: Path) -> None:
        """It holds code that is run, so the top is private, and no level is open to writers."""
        inside = [
            at for at in (*reversed(folder.parents), folder) if at.is_relative_to(self.folder)
        ]
        for at in inside:
            at.mkdir(mode=0o700 if at == self.folder else 0o755, parents=True, exist_ok=True)

    @contextmanager
    def building(
        self, kernel: Buildable, arch: str, patience: float, stopped: threading.Event
    ) -> Iterator[None]:
        """Hold the entry's lock, so that racing runs compile it once. Writes are safe without it,
        so a holder that is stuck is waited for only so long.
        """
        from filelock import FileLock, Timeout

        path = self.path(kernel, arch).with_suffix(".lock")
        lock, deadline = FileLock(path), time.monotonic() + patience
        with self._writing():
            self._make_folder(path.parent)
            while not (lock.is_locked or stopped.is_set() or time.monotonic() > deadline):
                with suppress(Timeout):
                    lock.acquire(timeout=0.2)
        try:
            yield
        finally:
            lock.release()

    def store(self, kernel: Buildable, arch: str, artifact: Artifact) -> None:
        with self._writing():
            write_atomically(self.path(kernel, arch), artifact.to_bytes())
        self._grew = True

    def trim(self) -> None:
        """Remove the kernels that were used longest ago, down to the limit; none that is in use."""
        if not self._grew and self.limit == DEFAULT_LIMIT:
            return
        entries = []
        for path in cache_files.kernels(self.folder):
            with suppress(OSError):
                status = path.stat()
                entries.append((status.st_mtime, status.st_size, path))
        excess = sum(size for _, size, _ in entries) - self.limit
        for used, size, path in sorted(entries):
            if excess <= 0 or used >= self._opened - _CLOCK_SLACK:
                break
            with suppress(OSError):
                path.unlink()
                path.with_suffix(".lock").unlink(missing_ok=True)
            excess -= size

    def runtime(self) -> Path:
        """Return the library that loads and launches the cached kernels on this machine."""
        if self.toolchain and (obstacle := self.toolchain.obstacle(Host.here())):
            raise MachineError(obstacle)
        return self.runtime_file()

    def runtime_file(self) -> Path:
        """Return that library, whichever machine is to load it."""
        path = toolchain.installed_runtime(self.toolchain) or self._toolchain_folder / RUNTIME
        if not path.is_file():
            raise MachineError(
                f"{self.folder} has no {RUNTIME}: use --mode=build where the DSL is installed"
            )
        return path

    def keep_runtime(self, library: bytes) -> None:
        with self._writing():
            self._make_folder(self._toolchain_folder)
            write_atomically(self._toolchain_folder / RUNTIME, library)

    def make_portable(self) -> None:
        """Add what a machine without the DSL needs besides the kernels."""
        source, target = (
            toolchain.installed_runtime(self.toolchain),
            self._toolchain_folder / RUNTIME,
        )
        if source is None or not target.parent.is_dir():
            return
        if not target.is_file() or target.stat().st_size != source.stat().st_size:
            self.keep_runtime(source.read_bytes())
        if cache_files.recorded(self.folder) != str(self.toolchain):
            with self._writing():
                write_atomically(self.folder / cache_files.RECORD, str(self.toolchain).encode())

    def usage(self) -> Usage:
        files = cache_files.own_files(self.folder)
        return Usage(sum(x.suffix == ".zip" for x in files), sum(x.stat().st_size for x in files))

    def clear(self) -> None:
        with self._writing():
            cache_files.remove(self.folder, cache_files.own_files(self.folder))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Unwritable(
                f"cannot write to the cache {self.folder} ({error.strerror}); "
                "name another with --cache-dir"
            ) from None
