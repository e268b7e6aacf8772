"""The flags and columns of `tileprof transpose`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ..columns import COMMON, IMPL, PROVENANCE, Columns
from ..dtypes import DTYPES, FP8
from ..errors import BadValue
from ..flags.kernel_names import Flags, Pattern
from ..flags.sections import KERNEL, PROBLEM, HelpSections
from ..flags.synonyms import BATCH_SYNONYMS, plainly, spelled
from ..flags.values import Flag, integers, kernels_flag, one_of
from ..operation import Operation
from ..verify.workload import Workload
from .kernel import ELEMENTWISE, LADDER, VARIANTS, Threads
from .problem import CAST_INPUTS, CAST_OUTPUTS, PROBLEM_FLAGS, TransposeProblem
from .remedies import analysis
from .request import TransposeRequest
from .torch_calls import CALL_READERS

if TYPE_CHECKING:
    import torch

_PERMUTE_AND_CAST = ("shape", "perm", "Simplified", "out_dtype", "scales")
_read_sizes = integers(most=65536)


def _read_variants(item: str) -> Sequence[str]:
    (name,) = one_of(*VARIANTS, "all")(item)
    return LADDER if name == "all" else [name]


def _read_threads(item: str) -> Sequence[Threads]:
    if "x" not in item.lower() or ":" in item:
        return [Threads(count) for count in _read_sizes(item)]
    if not (shape := re.fullmatch(r"([1-9][0-9]{0,4})x([1-9][0-9]{0,4})", item.lower())):
        raise BadValue("give a count such as 128, or rows by columns such as 8x32")
    rows, columns = map(int, shape.groups())
    return [Threads(rows * columns, across=columns)]


def _notices(flags: Flags) -> Iterator[str]:
    threads, variant = flags.get("threads"), flags.get("variant", ELEMENTWISE[0])
    if threads and threads.across and variant not in ELEMENTWISE:
        yield f"{variant} lays its threads out by vectors: --threads={threads} gives their number."


def _read_name(text: str) -> Pattern:
    """Read the flags out of a name such as `tileprof_transpose_padded_b32_32x64_threads8x32`."""
    pattern = Pattern(text)
    pieces = "|".join([*VARIANTS, "[^_*]+"])
    for piece in re.findall(f"(?:{pieces})(?![^_*])", text.lower()):
        if piece in VARIANTS:
            pattern.fixed["variant"] = piece
        elif piece in ("b8", "b16", "b32", "b64"):
            pattern.usual["dtype"] = DTYPES["u8" if piece == "b8" else f"f{piece[1:]}"]
        elif DTYPES.get(piece) in (*CAST_INPUTS, *FP8):
            pattern.usual["out_dtype" if DTYPES[piece] in FP8 else "dtype"] = DTYPES[piece]
        elif piece in CAST_OUTPUTS:
            pattern.usual["scales"] = piece
        elif tile := re.fullmatch(r"(\d+)x(\d+)", piece):
            (pattern.fixed["cta_m"],), (pattern.fixed["cta_n"],) = map(_read_sizes, tile.groups())
        elif re.fullmatch(r"threads[\dx]+", piece):
            (pattern.fixed["threads"],) = _read_threads(piece.removeprefix("threads"))
        elif not re.fullmatch(r"tileprof|transpose|(load|store)\d+", piece):
            raise BadValue(f"cannot read {piece!r} as part of a transpose kernel's name")
    return pattern


def _example(problem: TransposeProblem) -> str:
    """Write Python that calls `kernel` on random bits, and checks its result."""
    if problem.out_dtype:
        return _cast_example(problem)
    (*leading, last), perm = problem.tensor
    shape, bits = (*leading, last * problem.dtype.size), f"torch.int{8 * problem.dtype.size}"
    expected = f"bits.permute({tuple(perm)})" if problem.shape else "bits.mT"
    return (
        f'bits = torch.randint(0, 256, {shape}, dtype=torch.uint8, device="cuda")\n'
        f"bits = bits.view({bits})\n"
        f"y = kernel(bits.view(torch.{problem.dtype.torch_name}))\n"
        f"torch.testing.assert_close(y.view({bits}), {expected}, rtol=0, atol=0)\n"
    )


def _cast_example(problem: TransposeProblem) -> str:
    """fe5m2, the coarser type, keeps two bits after the first."""
    shape, dtype = tuple(problem.tensor[0]), problem.dtype.torch_name
    given = ', torch.ones((), device="cuda")' if problem.scales == "tensor" else ""
    scale = f" * scale.repeat_interleave(128, -1)[..., :{problem.n}]" * (problem.scales == "block")
    return (
        f'x = torch.randn({shape}, dtype=torch.{dtype}, device="cuda")\n'
        f"{', '.join(CAST_OUTPUTS[problem.scales])} = kernel(x{given})\n"
        f"torch.testing.assert_close(out.float(){scale}, x.float(), rtol=0.125, atol=0.002)\n"
    )


def _workload(problem: TransposeProblem, device: torch.device, copies: int) -> Workload:
    from .cast.workload import CastWorkload
    from .workload import TransposeWorkload

    return (CastWorkload if problem.out_dtype else TransposeWorkload)(problem, device, copies)


TRANSPOSE = Operation(
    name="transpose",
    help="Build, check and time a transpose or a permute beside a copy.",
    problem_flags=PROBLEM_FLAGS,
    kernel_flags=[
        Flag(
            "variant",
            _read_variants,
            "NAME",
            f"The kernel's design: {', '.join(LADDER)}, or all for each of those. "
            f"There are also {', '.join(VARIANTS[len(LADDER) :])}.",
        ),
        Flag("cta_m", _read_sizes, "N", "Size of a thread block's tile along m."),
        Flag("cta_n", _read_sizes, "N", "Size of a thread block's tile along n."),
        Flag(
            "threads",
            _read_threads,
            "N",
            "Threads in a block: 128, or rows by columns, as in 8x32.",
        ),
        kernels_flag(_read_name),
    ],
    help_sections=HelpSections(
        common={
            PROBLEM: ("m", "n", "dtype", "batch_count", "shape", "perm"),
            KERNEL: ("variant", "cta_m", "cta_n", "threads"),
        },
        further={"Casts to fp8, and data": ("out_dtype", "scales", "seed")},
        compatible=("kernels",),
    ),
    columns=Columns(
        (
            "m",
            "n",
            "dtype",
            "batch_count",
            "cta_m",
            "cta_n",
            "threads",
            "load_bytes",
            "store_bytes",
        ),
        last=("variant", "TorchRuntime", *COMMON, *PROVENANCE, *IMPL, *_PERMUTE_AND_CAST),
    ),
    family_flag="variant",
    legend="GB/s counts 10^9 bytes, read or written.",
    make_request=TransposeRequest.from_flags,
    read_name=_read_name,
    notices=_notices,
    workload=_workload,
    analysis=analysis,
    example=_example,
    call_readers=CALL_READERS,
    synonyms={
        **BATCH_SYNONYMS,
        **spelled("data_type element_type", plainly("dtype")),
        **spelled("permutation", plainly("perm")),
    },
)
