"""The rules that several kernel families share. The command line and the tuner both ask them."""

from collections.abc import Iterator, Mapping
from typing import Any

from ...arith import ceil_div
from ...hardware.targets import Target
from ...search import Objection, Pins, Stage
from ..config import GemmConfig
from ..epilogue import IDENTITY
from ..fields import PITCH_FLAGS
from ..instructions import FP8_CC, MMA_SYNC, SIMT_INPUTS, SIMT_INSTRUCTION, Shape
from ..kernel import GemmKernel, Operands, SplitK, joined
from ..problem import GemmProblem

MAX_UNROLLED = 8192  # Instructions in a k-tile. It is far beyond any that runs well.
NEEDS_WGMMA = "needs the cooperative or pingpong schedule (wgmma, on sm_90a)"
INST = ("inst_m", "inst_n", "inst_k")
WARPS = ("warps_m", "warps_n", "warps_k")
# The flags that only the Hopper kernels have, with the values that mean their absence.
SM90_ONLY: Mapping[str, Any] = {
    "cluster_m": 1,
    "cluster_n": 1,
    "cluster_k": 1,
    "consumers": 0,
    "swap_ab": False,
}


def flag(config: GemmConfig, name: str) -> str:
    return f"--{name}={str(getattr(config, name)).lower()}"


def of_every_family(c: GemmConfig, o: Operands, target: Target) -> Iterator[Objection]:
    if target.cc < FP8_CC and o.converts_fp8:
        yield Objection(Stage.TYPES, f"fp8 needs sm_{FP8_CC} or later, not {target.name}", ())
    if o.has_groups and not target.has_wgmma:
        yield Objection(Stage.TYPES, f"--num_groups needs sm_90a, not {target.name}", ())
    if c.use_pdl and target.cc < 90:
        yield Objection(Stage.TYPES, f"--use_pdl needs sm_90, not {target.name}", ("use_pdl",))
    if c.schedule == "block":
        yield from of_block_pitches(o)
    if c.split_k_mode == SplitK.STREAM and c.split_k_slices > 1:
        yield Objection(
            Stage.TYPES,
            f"{flag(c, 'split_k_slices')}: --split_k_mode=stream chooses its own cuts",
            ("split_k_slices",),
        )


def of_block_pitches(o: Operands) -> Iterator[Objection]:
    """The block kernel copies lines that are no whole vectors as one run of bytes."""
    for name in (name for name, x in o.named.items() if x.pitch_align):
        reason = (
            f"--{PITCH_FLAGS[name]}: the block schedule takes gaps only where the pitch and the "
            "lines are multiples of 16 bytes"
        )
        yield Objection(Stage.FAMILY, reason, ("schedule", "cta_batch"))


def of_tiled_families(c: GemmConfig, o: Operands) -> Iterator[Objection]:
    for operand, transform in zip("ab", o.input_transforms, strict=True):
        if transform != IDENTITY:
            reason = f"--{operand}_transform needs --schedule=block"
            yield Objection(Stage.FAMILY, reason, ("schedule",))
    if c.cta_batch > 1:
        reason = f"{flag(c, 'cta_batch')} needs --schedule=block"
        yield Objection(Stage.FAMILY, reason, ("cta_batch",))
    if c.stages < 2:
        yield Objection(Stage.SHAPE, "--stages=1: a pipeline has 2 stages or more", ("stages",))


def without_wgmma(o: Operands) -> Iterator[Objection]:
    """Yield the parts of the problem that only the Hopper kernels have."""
    given = {"activation": o.epilogue.d_transform} if o.epilogue.activation.is_gate else {}
    given |= {"scales": o.epilogue.scales} if o.has_block_scales else {}
    for name in [*(f"{x}={value}" for x, value in given.items()), *["num_groups"] * o.has_groups]:
        needs = "needs --inst_m=64 (wgmma, on sm_90a)" if o.weights else NEEDS_WGMMA
        reason = f"--{name} {needs}"
        yield Objection(Stage.FAMILY, reason, ("schedule", "op_class", *INST, *WARPS))


def tile_counts(c: GemmConfig, p: GemmProblem) -> Iterator[Objection]:
    k_tiles = ceil_div(p.k, c.cta_k)
    if c.split_k_slices > k_tiles:
        reason = f"{flag(c, 'split_k_slices')}: k = {p.k} has only {k_tiles} k-tiles of {c.cta_k}"
        yield Objection(Stage.SIZE, reason, ("split_k_slices",))
    # Offsets that fall could give every other group all rows.
    blocks = c.cluster_tiles(p.m, p.n) * p.batch * c.cluster_m * c.cluster_n * (p.groups or 1)
    if blocks * c.split_k_slices >= 2**31:
        reason = f"tiles of {c.cta_m}x{c.cta_n} make more than 2^31 pieces of work"
        yield Objection(Stage.SIZE, reason, ("split_k_slices", "cta_m", "cta_n"))


def block_size(kernel: GemmKernel, threads: int) -> Iterator[Objection]:
    if threads > 1024:
        reason = f"--warps {joined(kernel.warps)} are {threads} threads; a block has 1024"
        yield Objection(Stage.SHAPE, reason, WARPS[::-1])


def unrolled(c: GemmConfig, count: int) -> Iterator[Objection]:
    if count > MAX_UNROLLED:
        reason = f"{flag(c, 'cta_k')} unrolls to {count:,} instructions, over {MAX_UNROLLED:,}"
        yield Objection(Stage.REGISTERS, reason, ("cta_k",), count)


def instruction(c: GemmConfig, kernel: GemmKernel, target: Target) -> Iterator[Objection]:
    dtype = kernel.mma_type(0)
    if c.op_class == "simt":
        if dtype not in SIMT_INPUTS:
            reason = f"--op_class=simt multiplies f32, f64 or f16, not {dtype}"
            yield Objection(Stage.TYPES, reason, ("op_class", *INST))
        shapes = [SIMT_INSTRUCTION]
    else:
        if dtype not in MMA_SYNC:
            reason = f"tensor cores take no {dtype}: use --op_class=simt, or --A=tf32"
            yield Objection(Stage.TYPES, reason, ("op_class", *INST))
        shapes = [i.shape for i in MMA_SYNC[dtype] if i.min_cc <= target.cc]
    if kernel.inst not in shapes:
        volta = dtype.bits == 16 and kernel.inst in ((8, 8, 4), (16, 16, 4))
        what = (
            "is Volta's instruction, which later tensor cores lack" if volta else "does not exist"
        )
        reason = (
            f"--inst_m/n/k: {joined(kernel.inst)} {what}; {c.op_class} {dtype} on {target.name} "
            f"has {', '.join(map(joined, shapes))}"
        )
        yield Objection(Stage.TYPES, reason, INST[::-1])


def shared_memory(c: GemmConfig, needed: int, target: Target) -> Iterator[Objection]:
    if needed > target.shared_bytes:
        reason = (
            f"--stages={c.stages} of a {c.cta_m}x{c.cta_n}x{c.cta_k} tile need {needed:,} bytes of "
            f"shared memory; {target.name} allows {target.shared_bytes:,}"
        )
        flags = ("stages", "cta_k", "cta_n", "cta_m", "smem_layout", "warps_k")
        yield Objection(Stage.SHARED, reason, flags, needed)


def registers(c: GemmConfig, needed: int, limit: int, note: str = "") -> Iterator[Objection]:
    if needed > limit:
        reason = (
            f"--cta_m={c.cta_m} --cta_n={c.cta_n}: over {c.warps_m * c.warps_n} warps, "
            f"the sums take {needed} registers a thread, and the register file leaves {limit} "
            f"for them{note}"
        )
        flags = ("cta_n", "cta_m", "inst_n", "consumers", *WARPS)
        yield Objection(Stage.REGISTERS, reason, flags, needed)


def default_instruction(pins: Pins, operands: Operands, target: Target, simt: bool) -> Shape:
    """The default among the instructions that agree with the given `inst_*` flags."""
    known = [i.shape for i in MMA_SYNC.get(operands.a.dtype, ()) if i.min_cc <= target.cc]
    shapes = [SIMT_INSTRUCTION] if simt else known or [Shape(16, 8, 8)]
    pinned = [
        Shape(pins.get("inst_m", m), pins.get("inst_n", n), pins.get("inst_k", k))
        for m, n, k in shapes
    ]
    return next((shape for shape in pinned if shape in shapes), pinned[0])
