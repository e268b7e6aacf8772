"""What `tileprof.load` returns, `tileprof.linear` and `tileprof.permute`."""

from collections.abc import Collection, Iterable, Sequence
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import torch
from torch import Tensor
from torch._C import _is_any_autocast_enabled
from torch.autograd import forward_ad

from ..ops.binding import Route
from ..ops.errors import Refusal
from ..ops.gemm.call.gradient_route import GradientRoute
from ..ops.gemm.call.linear import LinearRoute
from ..ops.gemm.call.route import GemmRoute, RouteOptions, cases_for
from ..ops.gemm.operands import TMA_ALIGN
from ..ops.gemm.operation import GEMM
from ..ops.scalars import MAX_EXTENT
from ..ops.transpose.call.cast import CAST_ROUTES
from ..ops.transpose.call.matrix import TransposeRoute
from ..ops.transpose.call.permute import PermuteRoute
from ..ops.transpose.operation import TRANSPOSE
from ..ops.verify.buffers import torch_type
from ..profiles.call.autograd import refuse_gradient_of_out
from ..profiles.call.dispatch import Dispatcher
from .building import build, build_with_others
from .old_keys import key_in_0_3_0
from .recipe import Plain, Recipe
from .torch_ops import needs_op, register
from .weights import PackedWeight

_CAST = (torch.float32, torch.float16, torch.bfloat16)  # The types that autocast changes.


class _Callable:
    """It is pickled and copied as its public name and its recipe, without plans or memory."""

    _op: ClassVar[str]

    def __new__(cls, *arguments: Any) -> Self:
        if not arguments:  # Only that release's pickles make one so, before they name its modules.
            raise Refusal("tileprof 0.3.0 pickled this; open it with tileprof.unpickle(file)")
        return super().__new__(cls)

    def __init__(self, recipe: Recipe, route: Route) -> None:
        self._recipe, self.route, self.cache_dir = recipe, route, recipe.folder
        self._key = recipe.digest(self._op)
        building = partial(build_with_others, self._key, route, self.cache_dir)
        self._run = Dispatcher(route, self.cache_dir, before_load=building).call
        for key in (self._key, key_in_0_3_0(self._op, recipe)):
            register(key, route, self.cache_dir)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._recipe.plain(),)

    def _as_op(
        self, op: Any, op_out: Any, out: Tensor | None, *arguments: Any, **later: Any
    ) -> Tensor:
        if out is None:
            return op(*arguments, self._key, **later)
        tensors = [x for x in (out, *arguments) if isinstance(x, Tensor)]
        refuse_gradient_of_out(tensors, with_tangents=forward_ad._current_level >= 0)
        op_out(out, *arguments, self._key, **later)
        return out

    def __repr__(self) -> str:
        first, *others = (row.problem for row in self._recipe.rows)
        more = f" and {len(others)} more" if others else ""
        more += ", with one kernel at every size" * self._recipe.one_kernel
        return f"<tileprof.{type(self).__name__} for {first.size_label} {first.kind_label}{more}>"


class _GradientProducts:
    """They run the products of a callable's backward pass, and of their own."""

    def __init__(self, recipe: Recipe) -> None:
        route = GradientRoute(recipe.rows, RouteOptions(recipe.use_pdl), products=self)
        building = partial(build_with_others, recipe.digest(Linear._op), route, recipe.folder)
        self._run = Dispatcher(route, recipe.folder, before_load=building).call
        self._key = recipe.digest("gradients")
        register(self._key, route, recipe.folder)

    def __call__(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, offsets: Tensor | None
    ) -> Tensor:
        if needs_op():
            return torch.ops.tileprof.linear(x, weight, bias, None, self._key, None, offsets)
        return self._run(
            [x, weight, bias, offsets, None, None, None, None, None, None],
            (None, None, None, False),
        )


def _options(recipe: Recipe) -> RouteOptions:
    return RouteOptions(recipe.use_pdl, recipe.constant_b, recipe.one_kernel)


def _autocast(x: Any, allowed: Collection[torch.dtype] = _CAST) -> Any:
    if not (
        isinstance(x, Tensor) and x.dtype in _CAST and torch.is_autocast_enabled(x.device.type)
    ):
        return x
    dtype = torch.get_autocast_dtype(x.device.type)
    return x.to(dtype) if dtype in allowed else x


class Gemm(_Callable):
    """`gemm(a, b)` is `activation(alpha * a @ b + beta * c + bias)`, on the current stream.

    a is (..., k) and b is (k, n), or they are (batch, m, k) and (batch, k, n). A column-major
    operand is a transposed view, such as `weight.T`. The rows are picked by the types, layouts, n
    and k. At a row's own sizes its kernel runs, and at any other the cost model chooses, helped by
    the rows. alpha and beta are the rows' unless they are given. Scales have the shapes that
    `torch._scaled_mm` takes, and b and `offsets` those that `torch._grouped_mm` takes. For rows
    of narrow weights, b comes from `tileprof.pack`.
    """

    __module__, _op = "tileprof", "gemm"

    def __init__(self, plain: Plain, m: int | Iterable[int] | None = None) -> None:
        recipe = Recipe.read(GEMM, plain)
        super().__init__(
            recipe, GemmRoute(recipe.rows, _options(recipe), _GradientProducts(recipe))
        )
        problems = [row.problem for row in recipe.rows]
        self._types = tuple({torch_type(p.a.dtype) for p in problems if p.a.dtype == p.d.dtype})
        self._for_new_b = Gemm({**plain, "constant_b": False}) if recipe.constant_b else None
        if m is not None:
            cases = partial(cases_for, recipe.rows, _options(recipe), ms=listed_sizes(m))
            build(cases, self.cache_dir)

    def __call__(
        self,
        a: Tensor,
        b: Tensor | PackedWeight,
        c: Tensor | None = None,
        *,
        out: Tensor | None = None,
        alpha: float | None = None,
        beta: float | None = None,
        bias: Tensor | None = None,
        scale_a: Tensor | None = None,
        scale_b: Tensor | None = None,
        offsets: Tensor | None = None,
        **unknown: object,
    ) -> Tensor:
        if unknown:
            raise Refusal(f"{min(unknown)} is no operand; give bias, scale_a, scale_b or offsets")
        packing = None
        if type(b) is PackedWeight:
            a, b, packing = b.operands(a)
        if _is_any_autocast_enabled() and out is None and scale_a is None:
            given = b
            a, b, c, bias = (_autocast(x, self._types) for x in (a, b, c, bias))
            if self._for_new_b and b is not given:  # The cast is still writing it.
                self = self._for_new_b
        if needs_op():
            ops, tensors = torch.ops.tileprof, (a, b, c, bias, scale_a, scale_b, offsets)
            return self._as_op(ops.gemm, ops.gemm_out, out, *tensors, alpha, beta, packing=packing)
        return self._run([a, b, c, bias, scale_a, scale_b, offsets, out], (alpha, beta, packing))


class Transpose(_Callable):
    """`transpose(x)` is `x.mT.contiguous()`, on the current stream.

    x is (..., m, n), with contiguous rows. The row is picked by the type, and then by the nearest
    size.
    """

    __module__, _op = "tileprof", "transpose"

    def __init__(self, plain: Plain) -> None:
        recipe = Recipe.read(TRANSPOSE, plain)
        super().__init__(recipe, TransposeRoute(recipe.rows))

    def __call__(self, x: Tensor, *, out: Tensor | None = None) -> Tensor:
        if needs_op():
            ops = torch.ops.tileprof
            return self._as_op(ops.transpose, ops.transpose_out, out, x)
        return self._run([x, out], ())


class Permute(_Callable):
    """`permute(x, dims)` is `x.permute(dims).contiguous()`, on the current stream.

    A row's kernel runs where the problem simplifies to that row's, and elsewhere the cost model
    chooses. `dims` may be left out if all rows have the same.
    """

    __module__, _op = "tileprof", "contiguous"

    def __init__(self, plain: Plain) -> None:
        recipe = Recipe.read(TRANSPOSE, plain)
        super().__init__(recipe, PermuteRoute(recipe.rows))
        perms = {tuple(row.problem.tensor[1]) for row in recipe.rows}
        self._dims = perms.pop() if len(perms) == 1 else None

    def __call__(self, x: Tensor, dims: Sequence[int] | None = None) -> Tensor:
        if not isinstance(x, Tensor):
            raise Refusal(f"x must be a torch tensor, not {type(x).__name__}")
        if (dims := self._dims if dims is None else dims) is None:
            raise Refusal("give dims, the new order of x's dimensions")
        view = x.permute(tuple(dims))
        if view.is_contiguous():
            return view
        if view.is_quantized or (view.is_complex() and view.is_conj()):
            return view.contiguous()
        if needs_op():
            return torch.ops.tileprof.contiguous(view, self._key)
        return self._run([view, None], ())

    def __repr__(self) -> str:
        return super().__repr__() if self._recipe.rows else "<tileprof.Permute without rows>"


class CastTranspose(_Callable):
    """`cast(x)` is x in fp8, both as it lies and transposed, on the current stream.

    x is (..., m, n). By the rows' `--scales`, it returns `out, out_t`, or `out, out_t, amax` for
    `cast(x, scale)`, or `out, out_t, scale, scale_t`. The results have no gradient.
    """

    __module__, _op = "tileprof", "cast_transpose"

    def __init__(self, plain: Plain) -> None:
        recipe = Recipe.read(TRANSPOSE, plain)
        kinds = {(row.problem.out_dtype, row.problem.scales) for row in recipe.rows}
        if len(kinds) > 1:
            raise Refusal("these rows differ in out_dtype or scales; load each kind by itself")
        ((_, self._scales),) = kinds
        super().__init__(recipe, CAST_ROUTES[self._scales](recipe.rows))
        self._op_name = self._op if self._scales == "none" else f"{self._op}_{self._scales}"
        self._outputs = [None] * len(self.route.outputs)

    def __call__(self, x: Tensor, scale: Tensor | None = None) -> tuple[Tensor, ...]:
        if (scale is None) == (self._scales == "tensor"):
            need = "need a scale" if scale is None else "take no scale"
            raise Refusal(f"these rows have scales={self._scales}, and so {need}")
        given = (x,) if scale is None else (x, scale)
        inputs = [x.detach() if getattr(x, "requires_grad", False) else x for x in given]
        if needs_op():
            return getattr(torch.ops.tileprof, self._op_name)(*inputs, self._key)
        return self._run([*inputs, *self._outputs], ())


class Linear(_Callable):
    """`torch.nn.functional.linear` with an activation. The layers of a patched model share one."""

    __module__, _op = "tileprof", "linear"
    route: LinearRoute

    def __init__(self, plain: Plain) -> None:
        recipe = Recipe.read(GEMM, plain)
        route = LinearRoute(recipe.rows, _options(recipe), recipe.yields, _GradientProducts(recipe))
        super().__init__(recipe, route)
        self._for_new_b = Linear({**plain, "constant_b": False}) if recipe.constant_b else None

    @property
    def for_new_weights(self) -> "Linear":
        """The same, for weights that a running kernel may still be writing."""
        return self._for_new_b or self

    def call(
        self,
        x: Tensor,
        weight: Any,
        bias: Tensor | None = None,
        activation: str | None = None,
        offsets: Tensor | None = None,
    ) -> Tensor:
        packing = None
        if type(weight) is PackedWeight:
            x, weight, packing = weight.operands(x)
        if _is_any_autocast_enabled():
            given = weight
            x, weight, bias = _autocast(x), _autocast(weight), _autocast(bias)
            if weight is not given:
                self = self.for_new_weights
        if needs_op():
            return torch.ops.tileprof.linear(
                x, weight, bias, activation, self._key, packing, offsets
            )
        if self._for_new_b and weight.data_ptr() % TMA_ALIGN:  # It may have to be copied.
            self = self._for_new_b
        return self._run(
            [x, weight, bias, offsets, None, None, None, None, None, None],
            (activation, packing, None, False),
        )

    def __repr__(self) -> str:
        return f"<tileprof.Linear with {len(self._recipe.rows)} rows>"


_LINEAR = Linear({})
Linear({"yields": True})  # So a graph that was patched without rows runs in any process.


def linear(
    x: Tensor,
    weight: Tensor | PackedWeight,
    bias: Tensor | None = None,
    activation: str | None = None,
    offsets: Tensor | None = None,
) -> Tensor:
    """Return `activation(torch.nn.functional.linear(x, weight, bias))`, by one kernel.

    The cost model picks the kernel, which is built at the first call that needs it. `activation` is
    a name that `--activation` takes. A gate's weight holds the gate half and then the up half.
    `tileprof.pack` makes a weight of 4 or 8 bits. With `offsets`, the int32 rows of x at which
    the experts' groups end, the weight is (experts, n, k) and the bias is (experts, n). If it is
    one matrix, they cut k instead: `linear(dy.T, x.T, offsets=ends)` is each expert's gradient.
    """
    return _LINEAR.call(x, weight, bias, activation, offsets)


_PERMUTE = Permute({})


def permute(x: Tensor, dims: Sequence[int]) -> Tensor:
    """Return `x.permute(dims).contiguous()`, for an x of any strides and type.

    The cost model picks the kernel, which is built at the first call that needs it. As in torch, a
    result that needs no copy is a view of x. Tensors that are not on a GPU are left to torch.
    """
    return _PERMUTE(x, dims)


linear.__module__ = permute.__module__ = "tileprof"


def listed_sizes(m: int | Iterable[int]) -> Sequence[int]:
    """A range is never listed, however long it is."""
    sizes = m if isinstance(m, range) else list(m) if isinstance(m, Iterable) else [m]
    checked = [*sizes[:1], *sizes[-1:]] if isinstance(sizes, range) else sizes
    if not checked or not all(
        isinstance(x, Integral) and 0 < int(x) <= MAX_EXTENT for x in checked
    ):
        raise Refusal(f"m is a number from 1 to {MAX_EXTENT:,}, or a list or a range of them")
    return sizes if isinstance(sizes, range) else [int(x) for x in sizes]
