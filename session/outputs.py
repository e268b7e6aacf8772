"""Where a run's rows go: stdout and the files that its flags name."""

import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ..ops.errors import Refusal
from ..ops.operation import Operation
from ..ops.protocol import Buildable
from ..profiles.build.artifact import Artifact
from ..profiles.flags.options import Options
from ..reports.plots.figures import check_plot
from ..reports.plots.timeline import picture_of
from ..reports.rows import Row
from ..reports.write.claims import claimed
from ..reports.write.formats import CsvForm, FileForm, JsonForm, form_named_by
from ..reports.write.results_file import ResultsFile, between_rows
from ..reports.write.writers import Order, Sorted, StreamWriter, Writer, keep_apart
from .earlier.backups import ReplacedFile
from .earlier.continued_file import ContinuedFile
from .points import Space

_OUTPUTS = ("output", "plot", "junit_output", "timeline")


class _Stdout:
    """Looked up at each write, since a progress bar stands in for it while it shows."""

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stdout, name)


class _FilePlot:
    """Draws the whole file, since a resumed run has only the rest of the sweep's rows."""

    def __init__(self, results: Path, path: Path, notice: Callable[[str], None]) -> None:
        check_plot("plot", path)
        self._results, self._path, self._notice = results, path, notice

    def write(self, row: Row) -> None:
        pass

    def close(self) -> None:
        from ..reports.plots.stored_plot import plot_stored
        from ..reports.read.measurements import read_measurements

        try:
            with between_rows(self._results):
                source = read_measurements(self._results)
            plot_stored(source, self._path, "plot")
        except Refusal as refusal:
            self._notice(f"{refusal}, so {self._path} is not written.")


class Outputs:
    """Every path is checked here, before anything runs, and is claimed until `stack` closes."""

    def __init__(
        self,
        operation: Operation,
        space: Space,
        header: Sequence[str],
        options: Options,
        source_files: Iterable[str],
        stack: ExitStack,
        notice: Callable[[str], None],
        is_ranked: bool = False,
    ) -> None:
        self._operation, self._space, self._options = operation, space, options
        self._is_ranked = is_ranked
        self.shares_plot: Path | None = None  # It is drawn after the sweep, in place of the rates.
        self._header, self._order = header, _order(options)
        self._notice, path = notice, options.output
        sources = {f"{name}, which --impl imports": Path(name) for name in source_files}
        self._inputs = options.input_files() | sources
        files = {name: given for name in _OUTPUTS if (given := getattr(options, name))}
        files |= {"timeline's picture": picture_of(options.timeline)} if options.timeline else {}
        keep_apart(self._inputs, files | ({"emit": options.emit} if options.emit else {}))
        self._continues = bool(options.append or options.resume)
        for flag, file in files.items():
            stack.enter_context(claimed(flag, file, adds=self._continues and flag == "output"))
        if options.append and not path:
            notice("--append changes nothing: there is no --output.")
        self.continued = None
        if path and self._continues and path.is_file() and path.stat().st_size:
            with between_rows(path):
                self.continued = self._continued(path)
            if not options.resume:  # which reads every row anyway
                self.continued.check_rows()
        self._results: ResultsFile | None = None
        self._replaced: ReplacedFile | None = None
        self.files = [*(self._results_writers(path) if path else []), *self._other_writers()]

    def _continued(self, path: Path) -> ContinuedFile:
        earlier = ContinuedFile(
            self._operation, path, self._header, self._space.labels, self._notice
        )
        earlier.check_encodable(self._space.label_texts)
        return earlier

    def _results_writers(self, path: Path) -> list[Writer]:
        def prepare() -> FileForm:
            """Another run may have begun the file since this one looked."""
            return (self.continued or self._continued(path)).prepare()

        form = form_named_by(path, self._header)
        if self._continues:
            self._results = ResultsFile(path, form, self._order, prepare)
            return [self._results]
        self._replaced = ReplacedFile(path, self._notice)
        return [self._replaced, ResultsFile(path, form, self._order, keep=self._replaced.keep)]

    def complete(self) -> None:
        """Every point has had its turn."""
        if self._replaced:
            self._replaced.is_complete = True
        if self._results and self.continued and self.continued.is_cut:
            self._results.mend()

    def _other_writers(self) -> list[Writer]:
        options, writers = self._options, list[Writer]()
        if options.junit_output:
            from ..reports.write.junit import JunitFile

            writers.append(JunitFile(options.junit_output, self._operation.name))
        if options.plot and options.output and options.resume and self.continued:
            writers.append(_FilePlot(options.output, options.plot, self._notice))
        elif options.plot and self._is_ranked:
            check_plot("plot", options.plot)
            self.shares_plot = options.plot
        elif options.plot:
            from ..reports.plots.sweep_plot import SweepPlot

            swept = dict(self._space.swept) or (
                {"kernels": 1} if options.impl or options.peers else {}
            )
            writers.append(SweepPlot(options.plot, swept, self._notice))
        return writers

    def emitter(self, artifact: Callable[[Buildable], Artifact]) -> list[Writer]:
        options = self._options
        if not options.emit:
            return []
        from ..reports.write.emit import Emitter

        inputs, best_only = [*self._inputs.values()], bool(options.tune)
        return [Emitter(options.emit, artifact, best_only, options.cache_dir, inputs, self._notice)]

    def stdout(self) -> list[Writer]:
        form, stream = self._options.format or "table", _Stdout()
        writer: Writer
        if self._options.verbose is False:
            return []
        if form == "blocks":
            from ..reports.write.blocks import BlockWriter

            reported = [flag.name for flag in self._operation.report_flags]
            return [BlockWriter(stream, self._header, reported, self._order, self._options.output)]
        if form == "table":
            from ..reports.terminal.table import TableWriter, stdout_console

            writer = TableWriter(stdout_console(), self._operation.legend)
        else:
            writer = StreamWriter(stream, (CsvForm if form == "csv" else JsonForm)(self._header))
        return [Sorted(writer, self._order) if self._order else writer]


def _order(options: Options) -> Order | None:
    def rate(row: Row) -> float:
        return -float(row["GFLOPs"] or 0) or -float(row["GB/s"] or 0)

    if options.sort_results_flops_per_byte:
        return lambda row: float(row["Flops/Byte"] or 0)
    return rate if options.sort_results_flops_per_sec else None
