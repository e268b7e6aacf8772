"""The functions of one run, and how each is called on each problem."""

import math
from collections.abc import Collection, Iterable, Sequence
from contextlib import closing
from inspect import Parameter, Signature
from itertools import product
from typing import Any

from ...ops.errors import Refusal
from ...ops.protocol import CallingConvention, Problem
from ..worker import Worker, WorkerFailure
from . import loading
from .cases import Form, Impl, Keyword, UserCase
from .flags import MAX_CALLS, distinctly_named, value_text

_OUTPUT_NAMES = ("out", "output", "d", "y", "dst", "result")


class Functions:
    """Making one imports them, in a child process. Raises Refusal if one cannot be used."""

    def __init__(
        self,
        impls: Sequence[Impl],
        keywords: Iterable[tuple[str, list[Any]]],
        header: Collection[str],
        import_timeout: float,
    ) -> None:
        swept = _swept(keywords, {name.lower() for name in header})
        self.columns = [values[0].column for values in swept.values()]
        self._signatures, self.source_files = _imported(distinctly_named(impls), import_timeout)
        self._keywords = {
            impl: [values for name, values in swept.items() if _takes(signature, name)]
            for impl, signature in self._signatures.items()
        }
        for name in swept:
            if not any(_takes(signature, name) for signature in self._signatures.values()):
                listed = "; ".join(f"{x.name}{_shown(s)}" for x, s in self._signatures.items())
                raise Refusal(f"--impl-arg={name}: no function has this keyword: {listed}")

    @property
    def names(self) -> list[str]:
        return [impl.name for impl in self._signatures]

    def require_fit(self, problems: Iterable[Problem]) -> None:
        for call in {problem.call: None for problem in problems}:
            for impl in self._signatures:
                self._form(impl, call)

    def cases(self, problem: Problem) -> list[UserCase]:
        cases = []
        for impl, swept in self._keywords.items():
            form = self._form(impl, problem.call)
            cases += [UserCase(problem, impl, keywords, form) for keywords in product(*swept)]
        return cases

    def _form(self, impl: Impl, call: CallingConvention) -> Form:
        signature, own = self._signatures[impl], [x[0].name for x in self._keywords[impl]]
        form = form_of(signature, call, own)
        if taken := [name for name in own if name in (*call.named, *form.scalars, "out")]:
            raise Refusal(f"--impl-arg={taken[0]}: tileprof passes this keyword itself")
        positional, named = form.arguments(
            call, dict.fromkeys([*call.positional, *call.named, "out"])
        )
        try:
            signature.bind(*positional, **named, **dict.fromkeys(own))
        except TypeError as error:
            inputs, more = ", ".join(call.positional), "".join(f", {x}=..." for x in call.named)
            raise Refusal(
                f"--impl={impl}: {impl.name}{_shown(signature)} does not fit ({error}). This "
                f"problem calls f({inputs}{more}), which returns the result, or "
                f"f({inputs}, out{more}), which fills `out`; --impl-arg gives other keywords"
            ) from None
        return form


def form_of(signature: Signature, call: CallingConvention, keywords: Collection[str]) -> Form:
    later = (
        x
        for index, x in enumerate(signature.parameters.values())
        if (index >= len(call.positional) or x.kind == x.KEYWORD_ONLY) and x.name not in keywords
    )
    output = next(filter(_is_output, later), None)
    return Form(
        output.name if output else None,
        bool(output and output.kind == output.POSITIONAL_ONLY),
        tuple(name for name, _ in call.scalars if name in signature.parameters),
    )


def _is_output(parameter: Parameter) -> bool:
    """An optional one must be named `out`: any other may well mean something else."""
    is_required = parameter.default is parameter.empty and parameter.kind not in (
        parameter.VAR_POSITIONAL,
        parameter.VAR_KEYWORD,
    )
    return parameter.name == "out" or (is_required and parameter.name.lower() in _OUTPUT_NAMES)


def _takes(signature: Signature, keyword: str) -> bool:
    return any(x.name == keyword or x.kind == x.VAR_KEYWORD for x in signature.parameters.values())


def _shown(signature: Signature) -> str:
    return str(signature).replace("=Ellipsis", "=...")


def _swept(pairs: Iterable[tuple[str, list[Any]]], taken: set[str]) -> dict[str, list[Keyword]]:
    """Each keyword's column has its name, unless a column has that already."""
    swept: dict[str, dict[Keyword, None]] = {}
    for name, values in pairs:
        column = f"{name}_arg" if name.lower() in taken else name
        keywords = (Keyword(name, column, value_text(value), value) for value in values)
        swept.setdefault(name, {}).update(dict.fromkeys(keywords))
    if (count := math.prod(map(len, swept.values()))) > MAX_CALLS:
        raise Refusal(f"--impl-arg spans {count:,} calls; the limit is {MAX_CALLS:,}")
    return {name: list(keywords) for name, keywords in swept.items()}


def _imported(impls: Sequence[Impl], timeout: float) -> tuple[dict[Impl, Signature], set[str]]:
    signatures, files = {}, set()
    with closing(Worker(loading.__name__)) as worker:
        for impl in impls:
            try:
                signatures[impl] = worker.call("signature", impl, timeout=timeout)
                files |= worker.call("source_files", impl, timeout=timeout)
            except WorkerFailure as failure:
                summary, trace = loading.explained(failure)
                raise Refusal(f"--impl={impl}: {summary}\n{trace}".rstrip()) from None
    return signatures, files
