"""Writes a row's kernel out: its PTX, its cubin, and a script that calls it and checks it."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from pathlib import Path

from ...ops.catalog import OPERATIONS
from ...ops.protocol import Buildable
from ...profiles.build.artifact import Artifact
from ...profiles.impl.cases import author
from ...profiles.peers.cases import PeerCase
from ..rows import Row
from .writers import file_identity, replace_file, writing

_SCRIPT = '''"""Calls {name} through tileprof's API, and checks it."""

import torch

import tileprof

kernel = tileprof.load(
{command}
)

{body}print("passed")
'''
_PEERS_SCRIPT = '''"""Calls {name} through its own library, and checks it."""

{definition}

{body}print("passed")
'''


def _with_checksum(content: bytes, suffix: str) -> bytes:
    comment, checksum = "#" if suffix == ".py" else "//", hashlib.sha256(content).hexdigest()[:16]
    return (
        content + f"{comment} Checksum {checksum}: once edited, --emit leaves this file.\n".encode()
    )


class Emitter:
    """With `best_only`, it takes the first good row of each problem and provider.

    A script and a PTX file end in their own checksum. Only one that still matches it is replaced.
    """

    def __init__(
        self,
        folder: Path,
        artifact: Callable[[Buildable], Artifact],
        best_only: bool,
        cache_dir: Path | None,
        inputs: Sequence[Path],
        notice: Callable[[str], None],
    ) -> None:
        self._folder, self._artifact, self._best_only = folder, artifact, best_only
        self._cache_dir, self._notice = cache_dir, notice
        self._inputs, self._kernels = {*map(file_identity, inputs)}, set[Buildable]()
        self._numbers: dict[str, Iterator[int]] = defaultdict(lambda: count(1))
        self._problems: dict[str, int] = {}  # The last one of each provider.
        self._rows = self._scripts = 0
        with writing("emit", folder):
            folder.mkdir(parents=True, exist_ok=True)

    def write(self, row: Row) -> None:
        result = row.result
        self._rows += 1
        usable = result.outcome.disposition in ("passed", "not_verified", "not_run")
        case, provider = result.case, author(result.case)
        selection = case.peer.selection if isinstance(case, PeerCase) else None
        if not (case and usable) or (provider and not selection):
            return
        if self._best_only and result.number == self._problems.get(provider):
            return
        self._problems[provider], kernel = result.number, case.kernel
        artifact, problem = self._artifact(kernel), case.problem
        stem = "_".join([result.operation, *problem.size_label.split(), *provider.split()])
        parts = {"name": kernel.name, "body": OPERATIONS[problem.operation].example(problem)}
        if selection:
            definition = selection.script(problem, kernel, artifact.record)
            source = _PEERS_SCRIPT.format(definition=definition, **parts)
        else:
            source = _SCRIPT.format(command=self._arguments(row), **parts)
        with writing("emit", self._folder):
            if kernel not in self._kernels:
                ptx = self._write_text(kernel.name, ".ptx", artifact.ptx.rstrip("\0\n") + "\n")
                replace_file(ptx.with_suffix(".cubin"), artifact.cubin)
            self._write_text(stem, ".py", source)
        self._kernels.add(kernel)
        self._scripts += 1

    def _write_text(self, stem: str, suffix: str, content: str) -> Path:
        numbers = self._numbers[stem + suffix]
        paths = (self._folder / f"{stem}{f'_{x}' if x > 1 else ''}{suffix}" for x in numbers)
        passed = []
        while not self._may_write(path := next(paths)):
            passed.append(path.name)
        replace_file(path, _with_checksum(content.encode(), suffix))
        if passed:
            self._notice(f"Wrote {path}, since {', '.join(passed)} may hold your own work.")
        return path

    def _may_write(self, path: Path) -> bool:
        if not path.is_file():
            return not os.path.lexists(path)
        data = path.read_bytes()
        content = data[: data.rfind(b"\n", 0, -1) + 1]
        is_input = file_identity(path) in self._inputs
        return data == _with_checksum(content, path.suffix) and not is_input

    def _arguments(self, row: Row) -> str:
        lines = [f"    {line!r}" for line in re.findall(r".{1,88}(?: |$)|\S+ ?", row["Command"])]
        cache = f"\n    cache_dir={str(self._cache_dir.absolute())!r}," if self._cache_dir else ""
        return "\n".join(lines) + "," + cache

    def close(self) -> None:
        if self._scripts:
            self._notice(
                f"Wrote {self._scripts} script(s), with PTX and cubins, to {self._folder}."
            )
        elif self._rows:
            self._notice(f"No row has a kernel that works, so {self._folder} gets none.")
