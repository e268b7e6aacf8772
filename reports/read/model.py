"""Reads a model's config, and the files beside it, as a list of problems."""

import json
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ...ops.errors import BadValue, Refusal
from ...ops.flags.values import Values
from ...ops.model_list import ModelQuery, ModelRow
from ...ops.operation import Operation
from .problems import Entry, Notice
from .text_file import read_text


def model_entries(
    operation: Operation,
    path: Path,
    tp: int,
    ep: int,
    given: Mapping[str, Values],
    is_training: bool,
    notice: Notice,
) -> list[Entry]:
    if not operation.model_rows:
        raise Refusal(f"--model lists GEMMs, so it is not for `tileprof {operation.name}`")
    if not path.exists():
        raise Refusal(
            f"--model: there is no {path}; give a config.json or its folder, as nothing is fetched"
        )
    try:
        rows = operation.model_rows(
            ModelQuery(partial(_fields, path), tp, ep, given, is_training), notice
        )
    except BadValue as error:
        raise Refusal(f"--model={path}: {error}") from None
    return [_entry(operation, row, has_own_m="m" in given) for row in rows]


def _fields(config: Path, name: str | None) -> Mapping[str, Any] | None:
    path = config.with_name(name) if name else config
    return read_fields(path, "--model: ") if path.exists() else None


def read_fields(path: Path, flag: str = "") -> Mapping[str, Any]:
    written = read_text(path)
    try:
        fields = json.loads(written)
    except (ValueError, RecursionError) as error:
        raise Refusal(f"{flag}{path} is not JSON: {error}") from None
    return fields if isinstance(fields, dict) else {}


def _entry(operation: Operation, row: ModelRow, has_own_m: bool) -> Entry:
    """A format that cannot run keeps its values as text, for the row that says so."""
    texts = {name: [text] for name, text in row.flags.items() if not (name == "m" and has_own_m)}
    entry = Entry({}, dict(row.labels), row.untouched_by)
    if not row.stored_as or _can_run(operation, row):
        return entry._replace(axes=operation.axes(texts))
    axes = {name: Values([values]) for name, values in texts.items()}
    for name in texts.keys() & operation.flags.keys():
        with suppress(Refusal):
            axes[name] = operation.flags[name].read(texts[name])
    reason = f"no kernel takes {row.stored_as}; --A=bf16 gives the unquantized model"
    return entry._replace(axes=axes, refusal=Refusal(reason))


def _can_run(operation: Operation, row: ModelRow) -> bool:
    if not row.flags.keys() <= operation.flags.keys():
        return False
    try:
        axes = operation.axes({name: [text] for name, text in row.flags.items()})
        operation.make_request(operation.own_flags(next(operation.points(axes))))
    except Refusal:
        return False
    return True
