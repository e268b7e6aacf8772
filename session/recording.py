"""`tileprof record`: runs a program with cuBLASLt's log on, and lists the calls in that."""

import json
import os
import shutil
import signal
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from ..ops.catalog import OPERATIONS
from ..ops.errors import MachineError, Refusal
from ..reports.read.call_list import CallList
from ..reports.read.records import add_log
from ..reports.write.claims import claimed
from ..reports.write.writers import check_writable, is_stream, keep_apart, replace_file, writing

Notice = Callable[[str], None]

_PASSED_ON = {getattr(signal, f"SIG{x}") for x in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2")}
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_FROM_KERNEL = 0x80  # Linux's SI_KERNEL
_UNSEEN = (
    "cuBLASLt's log holds no replays of CUDA graphs, and no kernels of other libraries, such as "
    "Triton's or CUTLASS's.\nIt also lacks torch's grouped GEMMs, which tileprof.record() lists."
)


def record(command: Sequence[str], output: Path, notice: Notice) -> int:
    """Return the program's exit code, as a shell gives it."""
    keep_apart({f"{x}, which is in the command": Path(x) for x in command}, {"output": output})
    check_writable("output", output)
    if "CUBLASLT_LOG_FILE" in os.environ:
        notice("CUBLASLT_LOG_FILE is replaced for this run, so that file is not written.")
    with claimed("output", output), _signals_held() as before:
        # Logs are large, and /tmp may be memory. Here they are also found if tileprof is killed.
        is_usable = not is_stream(output) and os.access(output.parent, os.W_OK)
        beside = output.parent.resolve() if is_usable else None
        folder = Path(tempfile.mkdtemp(prefix="tileprof-logs-", dir=beside))
        switches = {"LEVEL": "2", "MASK": "2", "FILE": str(folder / "%i.log")}
        try:
            child = _start(command, {f"CUBLASLT_LOG_{x}": y for x, y in switches.items()}, before)
        except Refusal:
            folder.rmdir()
            raise
        code = _wait(child)
        try:
            _write_list(sorted(folder.iterdir()), output, notice)
        except MachineError as error:
            raise MachineError(f"{error}; --problems reads the logs in {folder}") from None
        shutil.rmtree(folder, ignore_errors=True)
    return code


@contextmanager
def _signals_held() -> Iterator[set[int]]:
    """Yield those that were held before. Any that come after the program's end are dropped."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {*_PASSED_ON, signal.SIGCHLD})
    try:
        yield set(before)
    finally:
        while signal.sigtimedwait(_PASSED_ON, 0):
            pass
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _start(command: Sequence[str], variables: Mapping[str, str], held: set[int]) -> int:
    environment = {**os.environ, **variables}
    try:
        return os.posix_spawnp(
            command[0], [*command], environment, setsigmask=held, setsigdef=_IGNORED_BY_PYTHON
        )
    except (OSError, ValueError) as error:
        raise Refusal(f"cannot run {command[0]!r}: {getattr(error, 'strerror', error)}") from None


def _wait(child: int) -> int:
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        sent = signal.sigtimedwait({*_PASSED_ON, signal.SIGCHLD}, 1)
        if not sent or sent.si_signo == signal.SIGCHLD:
            continue
        # A terminal gives its keys to the program too, for which a second Ctrl-C may mean more.
        is_key = sent.si_code == _FROM_KERNEL and sent.si_signo != signal.SIGHUP
        if not is_key:
            os.kill(child, sent.si_signo)
    code = os.waitstatus_to_exitcode(ended[1])
    return code if code >= 0 else 128 - code


def _lines(logs: Sequence[Path]) -> Iterator[bytes]:
    for path in logs:
        with path.open("rb") as lines:
            yield from lines


def _write_list(logs: Sequence[Path], output: Path, notice: Notice) -> None:
    operation = OPERATIONS["gemm"]
    assert operation.call_readers
    calls = CallList(operation)
    add_log(calls, operation.call_readers, _lines(logs))
    if rows := calls.rows():
        is_json = output.suffix.lower() == ".json"
        with writing("output", output):
            replace_file(output, json.dumps(rows, indent=1).encode() if is_json else rows.as_csv())
    for line in (*calls.notices(), _UNSEEN):
        notice(line)
    if rows:
        notice(f"Wrote {output}. `tileprof gemm --problems={output}` shows where the time goes.")
    else:
        state = "is left as it was" if output.is_file() else "is not written"
        notice(f"The program gave cuBLASLt no GEMM that tileprof can run, so {output} {state}.")
