"""transformers' `Conv1D`, which is a linear layer with a transposed weight."""

from torch import Tensor
from transformers.pytorch_utils import Conv1D

from ..callables import Linear
from .dense import Dense, dense_product


class PatchedConv1D(Conv1D):
    """The class that a patched layer has in place of transformers' `Conv1D`."""

    __module__ = "tileprof"  # Pickles name it so.
    tileprof: Linear

    def forward(self, x: Tensor) -> Tensor:
        return dense_product(self, x, is_transposed=True)


CONV1D = Dense(Conv1D, PatchedConv1D, ("nf", "nx"), is_transposed=True)
