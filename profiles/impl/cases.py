"""A user's function, and one way of calling it on one problem. Nothing here imports their code."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...ops.protocol import CallingConvention, Case, Cells, Kernel, Problem

PROVIDER = "user"


@dataclass(frozen=True)
class Impl:
    name: str
    given: str = ""  # as on the command line; empty for a function that came from Python
    module: str = ""  # an absolute path, or a dotted name
    attribute: str = ""
    pickled: bytes = field(default=b"", repr=False)

    def __str__(self) -> str:
        return self.given or self.name


@dataclass(frozen=True)
class Keyword:
    """One value of one --impl-arg."""

    name: str
    column: str
    text: str
    value: Any = field(compare=False)

    def __str__(self) -> str:
        return f"{self.name}={self.text}"


class Form(NamedTuple):
    """What a function's signature asks for, besides the inputs."""

    output: str | None = None  # the parameter that it fills; None if it returns its result
    output_by_position: bool = False
    scalars: tuple[str, ...] = ()

    def arguments(
        self, call: CallingConvention, tensors: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        positional = [tensors[name] for name in call.positional]
        named = {name: tensors[name] for name in call.named}
        if self.output_by_position:
            positional.append(tensors["out"])
        elif self.output:
            named[self.output] = tensors["out"]
        return positional, named | {name: x for name, x in call.scalars if name in self.scalars}


@dataclass(frozen=True)
class ForeignCase(ABC):
    """A user's or a peer's. It stands beside tileprof's cases, and describes its row as they do."""

    problem: Problem
    uncapturable: str = field(default="", compare=False, kw_only=True)  # why, once that is known

    @property
    @abstractmethod
    def author(self) -> str: ...

    @property
    @abstractmethod
    def kernel(self) -> Any:
        """It has a `name`."""

    @property
    @abstractmethod
    def label(self) -> str: ...

    @abstractmethod
    def flags(self) -> Mapping[str, object]: ...

    @abstractmethod
    def cells(self) -> Cells: ...


@dataclass(frozen=True)
class UserCase(ForeignCase):
    impl: Impl
    keywords: tuple[Keyword, ...]
    form: Form

    @property
    def author(self) -> str:
        return self.impl.name

    @property
    def kernel(self) -> Impl:
        return self.impl

    @property
    def label(self) -> str:
        return " ".join(map(str, (self.impl.name, *self.keywords)))

    def flags(self) -> Mapping[str, object]:
        return {"impl": self.impl.given, "impl_arg": " ".join(map(str, self.keywords))}

    def cells(self) -> Cells:
        cells: Cells = {name: value or None for name, value in self.flags().items()}
        for keyword in self.keywords:
            is_plain = type(keyword.value) in (bool, int, float)
            cells[keyword.column] = keyword.value if is_plain else keyword.text
        # No command can name a function that came from Python.
        return cells | {"Provider": PROVIDER} | ({} if self.impl.given else {"Command": None})


AnyCase = Case | ForeignCase


def own_kernels(cases: Iterable[AnyCase]) -> list[Kernel]:
    return [case.kernel for case in cases if not isinstance(case, ForeignCase)]


def author(case: AnyCase | None) -> str:
    """The name of a user's function or of a peer, or nothing for tileprof."""
    return case.author if isinstance(case, ForeignCase) else ""
