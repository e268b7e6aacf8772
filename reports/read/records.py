"""Reads records of a real run: torch's traces and cuBLASLt's logs, of any size, gzipped or not."""

import gzip
import io
import re
import zlib
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, cast

from ...ops.calls import CallReaders, TorchCall, Unlisted
from ...ops.errors import Refusal
from ...ops.operation import Operation
from .call_list import CallList
from .trace import Trace, events, is_trace

_HEAD = 2**24  # bytes that tell a record. A program may print much before its first call.
_GZIP = b"\x1f\x8b"
_LOG = re.compile(rb"\[(?:cublasLt|HIPBLASLT)\]\[\d+\]\[\w+\]")
_CALL = re.compile(rb"\]\[Trace\]\[(?:cublasLt[A-Z0-9]{0,8}Matmul|rocblaslt_matmul)\] ")
# What differs between equal calls. Of a pointer, it only matters whether it is null.
_ADDRESS = re.compile(rb"=0[xX]0*[1-9a-fA-F][0-9a-fA-F]*")
_AFTER_BETA = re.compile(rb"\bbeta=\S+\s")
_DAMAGED = "the log's entries: they are cut off or damaged"


def read_record(operation: Operation, path: Path, piped: bytes | None) -> CallList | None:
    """Return None if the file is no record. `piped` is its content, if it can be read only once."""
    try:
        with ExitStack() as stack:
            stream = (
                io.BytesIO(piped) if piped is not None else stack.enter_context(path.open("rb"))
            )
            return _read(operation, path, stream)
    except EOFError:
        raise Refusal(f"{path} is gzipped, and it is cut off") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise Refusal(f"{path} is gzipped, and it is damaged: {error}") from None
    except OSError as error:
        raise Refusal(f"cannot read {path}: {error.strerror}") from None


def _read(operation: Operation, path: Path, stream: BinaryIO) -> CallList | None:
    is_zipped = stream.read(len(_GZIP)) == _GZIP
    stream.seek(0)
    if is_zipped:
        stream = cast(BinaryIO, gzip.GzipFile(fileobj=stream))
    head = stream.read(_HEAD)
    stream.seek(len(BOM_UTF8) if head.startswith(BOM_UTF8) else 0)
    is_traced = is_trace(head.removeprefix(BOM_UTF8))
    if not (is_traced or _LOG.search(head)):
        return None
    readers = operation.call_readers
    if not readers or not (is_traced or readers.log_entry):
        raise Refusal(f"{path} is a kind of record that only `tileprof gemm` reads")
    calls = CallList(operation)
    if is_traced:
        _add_trace(calls, readers, path, stream)
    else:
        add_log(calls, readers, stream)
    if not calls.problems:
        lack = f"no {readers.noun}" if is_traced else "no call; set CUBLASLT_LOG_LEVEL=2"
        cause = "no call that tileprof can run" if calls.skipped else lack
        raise Refusal("\n".join([f"{path} holds {cause}.", *calls.skipped_lines()]))
    return calls


def _add_trace(calls: CallList, readers: CallReaders, path: Path, stream: BinaryIO) -> None:
    trace = Trace(readers.torch_ops)
    for number, event in enumerate(events(stream, path), 1):
        try:
            trace.add(event)
        except (AttributeError, KeyError, TypeError, ValueError):
            raise Refusal(
                f"{path}: event {number:,} is not as torch's profiler writes one"
            ) from None
    trace.check(path)
    for traced in trace.calls(readers.is_kernel):
        add_torch_call(calls, readers, *traced)
    for name, (count, time) in trace.untied.items():
        calls.skip(f"{name[:60]}: no op gives this kernel's sizes, as in a graph", count, time)


def add_torch_call(
    calls: CallList, readers: CallReaders, call: TorchCall, count: int, time: float | None = None
) -> object:
    """Return its problem, if it has one."""
    try:
        return calls.add(readers.torch_ops[call.name], call, count, time)
    except (AttributeError, IndexError, TypeError, ValueError):
        calls.skip(str(Unlisted(call.name, "its arguments are not recorded in full")), count, time)
        return None


def add_log(calls: CallList, readers: CallReaders, lines: Iterable[bytes]) -> None:
    """The program's own output may stand between the entries, and before each on its line."""
    assert readers.log_entry
    entries = Counter[bytes]()
    for line in lines:
        for entry in _CALL.split(line)[1:] if b"][Trace][" in line else ():
            end = _AFTER_BETA.search(entry)
            entries[_ADDRESS.sub(b"=0x1", entry[: end.end()]) if end else b""] += 1
    for entry, count in entries.items():
        try:
            calls.add(readers.log_entry, entry.decode(), count)
        except (KeyError, ValueError):
            calls.skip(_DAMAGED, count)
