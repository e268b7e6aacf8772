"""Notices and progress bars, all on stderr."""

import sys
from typing import Any


def notice(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def show_builds(done: int, count: int) -> None:
    """One line, which counts up on a terminal."""
    line = f"tileprof is building {counted(count, 'kernel')}"
    if sys.stderr.isatty():
        end = "\n" * (done == count)
        print(f"\r{line}: {done:,} done.", end=end, file=sys.stderr, flush=True)
    elif not done:
        notice(f"{line}.")


class Progress:
    """Observes a sweep. The bars appear only on a terminal."""

    def __init__(self, points: int) -> None:
        self._points, self.mode = points, "profile"
        self._bars: Any = None

    def notice(self, text: str) -> None:
        notice(text)

    def planned(self, problems: int, kernels: int, missing: int, complete: bool) -> None:
        ahead = f"{counted(problems, 'problem')}, {counted(kernels, 'kernel')}"
        if self.mode != "enumerate":
            ahead += f" ({missing:,} to build, {kernels - missing:,} cached)"
        self.notice(
            f"{ahead}." if complete else f"{self._points:,} points, beginning with {ahead}."
        )
        if not sys.stderr.isatty():
            return
        from rich import console, progress

        self._bars = progress.Progress(
            progress.TextColumn("{task.description}"),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            console=console.Console(stderr=True),
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
        )
        self._building = self._bars.add_task(
            "Building", total=missing if complete else None, visible=missing > 0
        )
        self._running = self._bars.add_task(
            "Running", total=self._points, visible=self.mode != "build"
        )
        self._bars.start()

    def built(self) -> None:
        if self._bars:
            self._bars.advance(self._building)

    def advanced(self) -> None:
        if self._bars:
            self._bars.advance(self._running)

    def close(self) -> None:
        if self._bars:
            self._bars.stop()
