"""A transpose problem."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..dtypes import DType
from ..protocol import Cells, Workload

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class TransposeProblem:
    """From a packed row-major m x n matrix to a packed row-major n x m one, batch after batch."""

    m: int
    n: int
    dtype: DType
    batch: int = 1

    operation = "transpose"
    flops = 0

    @property
    def size_label(self) -> str:
        return f"{self.m}x{self.n}" + f" x{self.batch}" * (self.batch > 1)

    @property
    def kind_label(self) -> str:
        return self.dtype.name

    @property
    def bytes(self) -> int:
        return 2 * self.m * self.n * self.batch * self.dtype.size

    def cells(self) -> Cells:
        return {"m": self.m, "n": self.n, "dtype": self.dtype.name, "batch_count": self.batch}

    def workload(self, device: torch.device, copies: int) -> Workload:
        from .workload import TransposeWorkload

        return TransposeWorkload(self, device, copies)
