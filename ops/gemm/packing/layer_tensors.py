"""One layer's tensors from a checkpoint. Each is checked as it is taken, and none may be left."""

from collections.abc import Collection, Mapping

import torch
from torch import Tensor

from ...errors import Refusal

# They scale inputs, keys and values for kernels that quantize those. Here they keep their 16 bits.
NOT_OF_WEIGHTS = (
    *("input_scale", "input_zero_point", "input_global_scale", "input_scale_ub"),
    *("k_scale", "v_scale", "output_scale"),
)
_BLOCKS = "blocks"  # gpt-oss joins such names to their layer's by a _.

Shape = tuple[int, ...]


class LayerTensors:
    """The shapes that its methods take leave out a first dimension of experts."""

    def __init__(self, tensors: object) -> None:
        if not (isinstance(tensors, Mapping) and tensors):
            kind = "an empty one" if isinstance(tensors, Mapping) else type(tensors).__name__
            raise Refusal(f"give a layer's tensors as a dict from their names, not {kind}")
        for name, x in tensors.items():
            if not (isinstance(name, str) and isinstance(x, Tensor)):
                raise Refusal(f"{name!r} is a {type(x).__name__}; give tensors under their names")
            if x.is_meta or x.layout != torch.strided:
                raise Refusal(f"{name} is a meta or sparse tensor, and packing needs its values")
        self._start = _start([*tensors])
        self._left = {name.removeprefix(self._start): x.detach() for name, x in tensors.items()}
        self._given = ", ".join(tensors)
        self.stack: Shape = ()  # The number of experts, if the tensors have that dimension.
        self._device: torch.device | None = None

    @property
    def path(self) -> str:
        """The layer's name in its model, as far as the tensors' names show it."""
        return self._start[:-1]

    def __contains__(self, name: str) -> bool:
        return name in self._left

    def full_name(self, name: str) -> str:
        return self._start + name

    def _typed(self, name: str, dtypes: Collection[torch.dtype]) -> Tensor:
        if name not in self._left:
            raise Refusal(f"{self.full_name(name)} is missing; the tensors are {self._given}")
        if (x := self._left.pop(name)).dtype not in dtypes:
            wanted = " or ".join(map(str, dtypes))
            raise Refusal(f"{self.full_name(name)} has type {x.dtype}, and must have {wanted}")
        return x

    def first(self, name: str, dtypes: Collection[torch.dtype], dims: int = 2) -> Tensor:
        """Take the codes, which give the sizes. They come with a first dimension of experts."""
        x = self._typed(name, dtypes)
        if x.dim() not in (dims, dims + 1) or 0 in x.shape:
            raise Refusal(
                f"{self.full_name(name)} has shape {tuple(x.shape)}, and must have {dims} sizes "
                "above 0, after any number of experts"
            )
        self.stack, self._device = tuple(x.shape[:-dims]), x.device
        return x if self.stack else x[None]

    def take(self, name: str, dtypes: Collection[torch.dtype], *shapes: Shape) -> Tensor:
        """It may have any of the shapes, and is returned in as many dimensions as the first."""
        x, allowed = self._typed(name, dtypes), [(*self.stack, *shape) for shape in shapes]
        if x.shape not in allowed:
            wanted = " or ".join(map(str, dict.fromkeys(allowed)))
            reason = f"has shape {tuple(x.shape)}, and by the weights and the config must have"
            raise Refusal(f"{self.full_name(name)} {reason} {wanted}")
        x = x.to(self._device) if self.stack else x.to(self._device)[None]
        return x.reshape(*x.shape, *[1] * (1 + len(shapes[0]) - x.dim()))

    def dtype(self, name: str) -> torch.dtype | None:
        return self._left[name].dtype if name in self._left else None

    def require_all_taken(self) -> None:
        if left := [name for name in self._left if name not in NOT_OF_WEIGHTS]:
            raise Refusal(f"{self.full_name(left[0])} is no tensor of a layer in this format")


def _start(names: list[str]) -> str:
    """Return the layer's part of the names, with its last separator."""
    if blocks := [x for x in names if x.endswith(f"_{_BLOCKS}")]:
        starts = {name.removesuffix(_BLOCKS) for name in blocks}
    else:
        starts = {name[: name.rfind(".") + 1] for name in names}
    start = min(starts)
    if len(starts) > 1 or not all(name.startswith(start) for name in names):
        raise Refusal(
            f"{min(names)} and {max(names)} are of two layers; give one layer's tensors, "
            "or a list with a dict for each layer"
        )
    return start
