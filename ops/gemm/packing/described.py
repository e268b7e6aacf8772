"""The problem that a packed weight was made for. Its m is of no account."""

from collections.abc import Mapping
from functools import lru_cache

from torch import Tensor, uint8

from ...errors import Refusal
from ..completion import make_problem
from ..problem import PROBLEM_FLAGS, GemmProblem
from ..weights.packed_flags import packed_texts

_FLAGS = {flag.name: flag for flag in PROBLEM_FLAGS}


def problem_from(texts: Mapping[str, str]) -> GemmProblem:
    flags = {name: next(iter(_FLAGS[name].read([text]))) for name, text in texts.items()}
    if not (problem := make_problem(flags)).has_narrow_weights:
        raise Refusal(f"B is {problem.b.dtype}, and only weights of 4 or 8 bits are packed")
    return problem


@lru_cache(maxsize=1024)
def packed_problem(line: str) -> GemmProblem:
    return problem_from(packed_texts(line))


def require_bytes(p: GemmProblem, packed: Tensor) -> None:
    """They are one matrix, or a stack of them."""
    assert p.operands.weights
    size = p.operands.weights.bytes(p.n, p.k)
    if packed.dtype != uint8 or packed.dim() not in (1, 2) or packed.shape[-1] != size:
        raise Refusal(
            f"the packed weight holds {packed.dtype} of shape {tuple(packed.shape)}, and its flags "
            f"need {size:,} bytes for each matrix"
        )
    if not packed.is_contiguous():
        raise Refusal(f"the packed weight has strides {packed.stride()}, and must be contiguous")


def format_words(p: GemmProblem) -> str:
    """Name the weights' format in a message."""
    scales = {"none": "no scales", "tensor": "one scale", "row": "a scale for each column"}
    words = scales.get(p.epilogue.scales, f"scales in groups of {p.scale_k}")
    return f"{p.b.dtype} with {words}{' and zero points' * p.zero_points}"


def gate_words(p: GemmProblem) -> str:
    """Name the order of the columns. Two problems have the same one if these words are equal."""
    activation = p.epilogue.activation
    if not activation.is_gate:
        return "no gate"
    return "a gate on alternate columns" if activation.is_interleaved else "a gate of two halves"
