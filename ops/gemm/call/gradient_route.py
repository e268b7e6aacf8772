"""The route of the products that a backward pass is made of."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ...binding import Binding, FindGpu
from ...errors import Refusal
from ..completion import make_problem
from .computation import torch_product
from .linear import LinearRoute, as_read, require_gain


@dataclass(frozen=True)
class GradientRoute(LinearRoute):
    """Nobody asked for these calls by name, so torch keeps each that is not expected to gain."""

    yields: bool = True

    def _by_torch(self, *arguments: Any) -> Tensor:
        a, weight, bias, offsets = arguments[:4]
        if offsets is not None and bias is None:
            return torch_product(a, weight.mT, offsets)
        return super()._by_torch(*arguments)

    def bind(self, find_gpu: FindGpu, tensors: Mapping[str, Tensor], *scalars: Any) -> Binding:
        if not self.yields:
            return super().bind(find_gpu, tensors, *scalars)
        gpu, (call, copied) = find_gpu(), as_read(self._call(tensors, *scalars))
        if copied:
            raise Refusal(f"{copied[0]} would have to be copied")
        problem = make_problem(call.flags)
        require_gain(problem, self.rows_for(problem), gpu.card)
        # Without a compiler, a search of the cache for a lesser kernel would not beat torch.
        binding = super().bind(lambda: gpu._replace(can_run=lambda _: True), tensors, *scalars)
        if binding.case and not gpu.can_run(binding.case.kernel):
            raise Refusal("its kernel is not cached, and there is no compiler")
        return binding
