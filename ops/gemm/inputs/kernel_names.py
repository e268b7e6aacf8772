"""Reads GEMM kernel names, or patterns of them: CUTLASS's, cuBLAS's and tileprof's own.

cutlass_tensorop_[C_]s16816gemm[_A]_256x128_32x3_tn_align8
cutlass3x_sm90_tensorop_gemm_A_B_sums_C_D_128x256x64_2x1x1_0_tnn_align8_warpspecialized_pingpong
cutlass3x_sm90_tensorop_gemm_s4_B_sums_C_D_scl_shfl_128x128x64_1x2x1_0_tnn_align32_warpspecialized
cutlass3x_sm100_bstensorop_gemm_ue4m3xe2m1_ue4m3xe2m1_sums_C_D_256x192x256_0x0x1_0_tnt_align32_2sm
tileprof_cooperative_A_B_sums_C_D_128x256x64_2x1_4_tnt_warps4x2x1_inst64x256x16_align8x8x8
"""

import re
from collections.abc import Callable
from typing import Any

from ...dtypes import (
    BF16,
    DTYPES,
    F16,
    F32,
    F64,
    FOUR_BITS,
    FP8,
    MXFP4,
    NVFP4,
    S4,
    S8,
    S32,
    TF32,
    DType,
)
from ...errors import BadValue, Refusal
from ...flags.kernel_names import Flags, Pattern
from ...flags.problem_fields import declaration
from ...flags.values import FOREIGN_TYPE, TYPE_ALIASES
from ...protocol import Case
from ..epilogue import ACTIVATIONS, Epilogue
from ..families.catalog import FAMILIES
from ..families.narrow.family import NARROW
from ..groups import MAX_GROUPS
from ..instructions import TCGEN05, WGMMA_M
from ..operands import VOID, MatrixFlag
from ..scales import GROUP, MICRO, NONE
from ..weights.formats import GROUP_SIZE_FLAG, WIDE, ZERO_POINTS, is_narrow, weight_format
from .cublas_names import as_cutlass_name

_SUMS = {"h": F16, "s": F32, "d": F64, "i": S32}
_LAYOUTS = {"t": "row", "n": "column"}
_TYPE_ORDER = ("A type", "B type", "accum", "C type", "D type")
_ARITHMETIC = (
    r"([hsdi]?)(\d+|(?<=[hsdi])(?:64|128|256)x\d+x\d+|)(fastaccum|)(tf32|f16|bf16|)(gemm|)"
)
_SCALED = r"(\d+x\d+|)f32x(e4m3|e5m2)"  # The block of a scale, its type, and the operand's.
_SCALE_BLOCKS = {"A": "1x128", "B": "128x128"}
_ACTIVATIONS = {name.replace("_", ""): name for name in ACTIVATIONS}
_EPILOGUE_FLAGS = {flag.name: flag for flag in declaration(Epilogue).values()}
_MICROSCALED = {
    **{f"ue8m0x{name}": DTYPES[f"f{name}"] for name in ("e4m3", "e5m2")},
    **dict.fromkeys(("ue8m0xe2m1", "ue8m0xf4"), MXFP4),
    **dict.fromkeys(("ue4m3xe2m1", "ue4m3xf4"), NVFP4),
}
_ENDS = ("", "*")
_FOUR_BITS = {x.name: x for x in FOUR_BITS}
# CUTLASS's mixed-input kernels have one group for all of k.
_CONVERSIONS: dict[str, Flags] = {
    "shfl": {},
    "cvt": {"scales": NONE},
    "scl": {"scales": "row"},
    "sclzr": {"scales": "row", ZERO_POINTS: True},
}
# In an SM100 name: a cluster that the flags give, open stages, and what the types imply.
_SAID_ELSEWHERE = r"0x0x1|0|block|scaled|[oq]|vs(16|32)"
_LACKING = {
    r"sm1\d\d[af]?": "a kernel for a later target than sm_103a, which tileprof lacks",
    r"[cgz]\w*gemm|\w*complex|planar": "a complex GEMM, which tileprof lacks",
    r"\w*spgemm|sptensorop|sparse": "a sparse GEMM, which tileprof lacks",
    r"wmma\w*": "the WMMA interface, which tileprof lacks; tensorop is the same hardware",
    r"\w*(fprop|dgrad|wgrad|conv|trmm|symm|hemm|syr2?k|her2?k)\w*|\w*scaled?\w*": (
        "an operation that tileprof lacks"
    ),
    r"\w*ue\dm\dxe\dm\d": "a microscaled type other than MXFP8, MXFP4 and NVFP4",
    FOREIGN_TYPE.pattern + r"|u?e\dm\d": (
        "a complex or sub-byte type; tileprof has only 4-bit weights, beside f16 or bf16"
    ),
}


class GemmPattern(Pattern):
    """A matrix's type and layout are fixed apart, as "A type" and "A layout"."""

    granule = 0  # Of narrow weights' scales. Groups of several sizes have the same one.
    is_mixed = False  # Whether it says that the weights are narrow, whatever their type.

    def applied(self, flags: Flags) -> dict[str, Any]:
        given = {name: value for name, value in flags.items() if name not in "ABCD"}
        for name in "ABCD":
            dtype, layout, void = flags.get(name, MatrixFlag())
            if dtype == F32 and self.fixed.get(f"{name} type") == TF32:
                dtype = TF32
            parts = {f"{name} type": VOID if void else dtype, f"{name} layout": layout}
            given |= {part: value for part, value in parts.items() if value}
        merged = super().applied(given)
        if merged.keys().isdisjoint({"A type", "B type"}) and self.is_mixed:
            merged |= {"A type": S4, "B type": BF16}
        elif "B type" not in merged and self.fixed.get("schedule") == NARROW.name:
            merged["B type"] = S4
        is_written = "problem_sizes" in given or given.get("group_sizes", "")[:1].isdigit()
        if is_written and "num_groups" not in given:
            merged.pop("num_groups", None)
        if "group_sizes" in given and "m_is_one_groups" not in given:  # These are tileprof's terms.
            merged.pop("m_is_one_groups", None)
        if given.get("split_k_slices", 1) > 1 and "split_k_mode" not in {*given, *self.fixed}:
            merged.pop("split_k_mode", None)
        for name in "ABCD":
            dtype, layout = (merged.pop(f"{name} {part}", None) for part in ("type", "layout"))
            if dtype or layout:
                merged[name] = MatrixFlag(None if dtype == VOID else dtype, layout, dtype == VOID)
        if elements := merged.pop("align", None):
            source = merged.get("A", MatrixFlag()).dtype or F16
            merged.setdefault("copy_bytes", min(16, max(1, source.bytes_of(elements))))
        size = merged.get(GROUP_SIZE_FLAG.name)
        if self.granule and size and weight_format(F16, S8, size, False).granule != self.granule:
            raise Refusal(
                f"--kernels={self.text} has a scale for every {self.granule} values of k, and "
                f"the flags give {size}; leave one of them out",
                {GROUP_SIZE_FLAG.name: None},
            )
        a, b = (merged.get(name, MatrixFlag()).dtype for name in "AB")
        if self.is_mixed or ("tileprof" not in self.text and (is_narrow(a, b) or is_narrow(b, a))):
            for name, value in (("schedule", NARROW.name), ("swap_ab", True)):
                merged[name] = given.get(name, value)
        return merged

    def values(self, case: Case) -> Flags:
        values = dict(super().values(case))
        for name in "ABCD":
            values[f"{name} type"], _, values[f"{name} layout"] = str(values[name]).partition(":")
        return values


def read_name(text: str) -> GemmPattern:
    """Raises BadValue for the first piece that it cannot read."""
    reader = _Reader(text)
    while reader.pieces:
        reader.read_next()
    return reader.finished()


def _dtype(piece: str) -> DType | str | None:
    if piece == VOID:
        return VOID
    return _FOUR_BITS.get(piece) or DTYPES.get(TYPE_ALIASES.get(piece, piece))


def _numbers(piece: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", piece)]


class _Reader:
    def __init__(self, text: str) -> None:
        self.pattern = GemmPattern(text)
        self.fixed, self.usual = self.pattern.fixed, self.pattern.usual
        self.pieces = [x for x in re.split(r"_|(\*)", as_cutlass_name(text)) if x]
        self.previous, self.own, self.is_sm100 = "", False, False

    @property
    def following(self) -> str:
        return self.pieces[0] if self.pieces else ""

    def read_next(self) -> None:
        piece = self.pieces.pop(0)
        readers: dict[str, Callable[..., object]] = {
            r"\*|cutlass|sm[5-9]\da?|fp8|epi|tma|k": lambda: None,
            r"(simt|tensorop)": self._op_class,
            r"cutlass3x|wgmma|warpspecialized": self._wgmma,
            r"sm10[03][af]?": self._sm100,
            r"([12]sm)": self._sm100,
            r"bstensorop": lambda: self.fixed.update(scales=MICRO),
            f"({'|'.join(_MICROSCALED)})": self._microscaled,
            r"tileprof": self._own_name,
            f"({'|'.join(FAMILIES)})": self._schedule,
            _ARITHMETIC: self._arithmetic,
            r"(\d{1,4}x\d{0,4}x?\d{0,4})": self._shape,
            r"([tn]{2,4})": self._layouts,
            r"align(\d{1,2}(?:x\d{1,2})*)": self._alignment,
            r"(warps|inst)(\d{1,3}x\d{1,3}x\d{1,3})": self._triple,
            r"(consumers|copy|batch)([1-9]\d{0,2})": self._count,
            r"(plain|padded|swizzled(?:(?:x\d){3})?)": self._smem_layout,
            f"([abcd])({'|'.join(_ACTIVATIONS)})": self._transform,
            f"({'|'.join(_EPILOGUE_FLAGS)})([a-z]+)": self._epilogue,
            r"groups([1-9]\d{1,3})|grouped": self._grouped,
            r"eachcolumn": lambda: self.fixed.update(scale_vec_size_n=1),
            r"kgroups": self._grouped_along_k,
            _SCALED: self._scaled,
            r"blockwise": lambda: self.fixed.update(scales="block"),
            f"({'|'.join(_CONVERSIONS)})": self._conversion,
            r"every(16|32|64|128)": self._granule,
            r"zeropoints": lambda: self.fixed.update({ZERO_POINTS: True}),
            r"clusterk([2-8])": self._cluster_split,
            r"(serial|parallel|stream)k?": self._split,
            r"(swap|pdl|fastaccum)": self._switch,
            r"(cpasync|nosmem)": self._inexact,
        }
        if self.is_sm100 and re.fullmatch(_SAID_ELSEWHERE, piece):
            pass
        elif _dtype(piece):
            self._types(piece)
        elif re.fullmatch(r"(8|16)8(4|8|16|32)", piece):
            self._arithmetic("", piece, "", "", "")
        elif re.fullmatch(r"\d{1,4}", piece) and self.previous not in _ENDS:
            self._number(int(piece))
        elif not re.fullmatch(rf"\d+|{FOREIGN_TYPE.pattern}", piece) and (
            found := next(
                ((f, m) for x, f in readers.items() if (m := re.fullmatch(x, piece))), None
            )
        ):
            found[0](*found[1].groups())
        else:
            raise _unreadable(piece)
        self.previous = piece

    def _op_class(self, name: str) -> None:
        self.fixed["op_class"] = name
        if self.previous == "cutlass":
            self._second_series()

    def _second_series(self) -> None:
        self.fixed["schedule"] = "multistage"
        self.usual["C layout"] = "column"

    def _wgmma(self) -> None:
        self.fixed["inst_m"] = WGMMA_M
        self.usual["swap_ab"] = False
        if self.previous.startswith(("align", "cpasync", "k")) and self.following in ("epi", "fp8"):
            self.fixed |= {"schedule": "cooperative", "consumers": 1}  # plain warp-specialized

    def _sm100(self, schedule: str | None = None) -> None:
        """cutlass3x alone would mean wgmma."""
        if not self.is_sm100 and self.fixed.get("inst_m") == WGMMA_M:
            del self.fixed["inst_m"]
        self.is_sm100, self.usual["schedule"] = True, TCGEN05
        self.usual.pop("swap_ab", None)
        self.fixed |= {"schedule": schedule} if schedule else {}

    def _microscaled(self, piece: str) -> None:
        name = "B" if "A type" in self.fixed else "A"
        self.fixed |= {"scales": MICRO, f"{name} type": _MICROSCALED[piece]}
        if _dtype(self.following):
            self._types(self.pieces.pop(0), after_inputs=True)

    def _own_name(self) -> None:
        self.own = True

    def _schedule(self, name: str) -> None:
        self.fixed["schedule"] = name
        if self.previous == "warpspecialized":
            self.usual["consumers"] = 2

    def _arithmetic(self, sums: str, shape: str, fast: str, narrowed: str, gemm: str) -> None:
        piece = sums + shape + fast + narrowed + gemm
        if not (gemm or shape or self.following == "*") and piece != "fastaccum":
            raise _unreadable(piece)
        if sums:
            self.fixed["accum"] = _SUMS[sums]
        if fast:
            self.fixed["fast_accum"] = True
        if narrowed:
            self._narrowed(narrowed)
        if "x" in shape:
            self._triple("inst", shape)
        elif shape:
            if not (inst := re.fullmatch(r"(8|16)(8|16)(4|8|16|32|64|128|256)", shape)):
                raise BadValue(f"cannot read {shape} in {piece} as an instruction's m, n and k")
            self._triple("inst", "x".join(inst.groups()))
            self._second_series()
        elif sums and gemm:
            self.fixed["op_class"] = "simt"
            self._second_series()
        if sums:
            self._implied_types(_SUMS[sums], simt=not shape and bool(gemm))

    def _implied_types(self, sums: DType, simt: bool) -> None:
        """A name gives the types of A and C only where they are not that of the sums."""
        self.usual["C type"] = sums
        if simt or sums != F32 or re.match(r"\d+x", self.following):
            self.usual["A type"] = S8 if sums == S32 else sums

    def _narrowed(self, name: str) -> None:
        if name != "tf32":
            raise BadValue(
                f"{name}gemm narrows f32 data to {name}; tileprof has that for tf32 only"
            )
        self.fixed |= {"A type": TF32, "B type": TF32}
        self.pattern.notices.append("A and B are rounded to tf32 beforehand, not by the kernel")

    def _scaled(self, block: str, operand: str) -> None:
        """In a whole name, B is followed by the type of the sums."""
        is_b = "A type" in self.fixed or block == _SCALE_BLOCKS["B"] or _dtype(self.following)
        name = "B" if is_b else "A"
        if block not in ("", _SCALE_BLOCKS[name]):
            raise BadValue(f"{name} has a scale for each {block}; give {_SCALE_BLOCKS[name]}")
        self.fixed |= {"scales": "block", f"{name} type": _dtype(operand)}
        if _dtype(self.following):
            self._types(self.pieces.pop(0), after_inputs=True)

    def _types(self, first: str, after_inputs: bool = False) -> None:
        run = [_dtype(first)]
        while _dtype(self.following):
            run.append(_dtype(self.pieces.pop(0)))
        is_c = len(run) == 1 and re.fullmatch(r"[hsdi]\d*(\w*gemm)?", self.following)
        start = 3 if is_c else 3 - run.index(VOID) if VOID in run else 0
        start = 2 if after_inputs else start
        if narrow := next((x for x in run if x in FOUR_BITS), None):
            is_own = self.own or narrow in (MXFP4, NVFP4)
            if not (is_own or any(x in (*WIDE, *FP8) for x in run[:2])):
                raise _unreadable(str(narrow))
            start = int(is_own and run[0] == narrow)
        if start < 0 or start + len(run) > len(_TYPE_ORDER):
            raise BadValue(f"cannot read the types from {first} on as A, B, sums, C and D")
        for name, dtype in zip(_TYPE_ORDER[start:], run, strict=False):
            is_output = name in ("C type", "D type")  # where tf32 is stored as f32
            self.fixed.setdefault(name, F32 if is_output and dtype == TF32 else dtype)
        if self.own and self.fixed.get("C type", VOID) != VOID:
            self.usual["beta"] = 1.0

    def _shape(self, piece: str) -> None:
        numbers, tiled = _numbers(piece), "cta_k" in self.fixed
        if 0 in numbers:
            raise _unreadable(piece)
        if len(numbers) > 1 and (tiled or max(numbers) <= 4 or numbers[2:] == [1]):
            if numbers[2:] not in ([], [1]):
                raise BadValue(f"the cluster {piece} spans k, which tileprof's do not")
            names: tuple[str, ...] = ("cluster_m", "cluster_n")
        elif len(numbers) < 3 and ("cta_n" in self.fixed or numbers[-1] < 8):
            names = ("cta_k", "stages")
        else:
            names = ("cta_m", "cta_n", "cta_k")
        self.fixed |= dict(zip(names, numbers, strict=False))
        if "stages" in names:
            self._second_series()

    def _number(self, value: int) -> None:
        if "cluster_m" in self.fixed:
            self.fixed |= {"stages": value} if value else {}
        elif "cta_n" in self.fixed and "cta_k" not in self.fixed and value:
            self.fixed["cta_k"] = value
        elif "cta_m" not in self.fixed and value >= 8:
            self.fixed["cta_m"] = value
        else:
            raise _unreadable(str(value))

    def _layouts(self, letters: str) -> None:
        for name, letter in zip("ABCD", letters, strict=False):
            self.fixed[f"{name} layout"] = _LAYOUTS[letter]

    def _alignment(self, piece: str) -> None:
        """For wgmma, and in tileprof's names, it follows from the problem."""
        if self.fixed.get("schedule") == "multistage" and not self.own and int(piece.split("x")[0]):
            self.usual["align"] = 1 << int(piece.split("x")[0]).bit_length() - 1

    def _triple(self, stem: str, shape: str) -> None:
        if 0 in _numbers(shape):
            raise _unreadable(stem + shape)
        self.fixed |= {f"{stem}_{axis}": n for axis, n in zip("mnk", _numbers(shape), strict=True)}

    def _count(self, stem: str, number: str) -> None:
        if stem == "copy" and number not in ("1", "2", "4", "8", "16"):
            raise _unreadable(stem + number)
        self.fixed[{"copy": "copy_bytes", "batch": "cta_batch"}.get(stem, stem)] = int(number)

    def _smem_layout(self, piece: str) -> None:
        if (numbers := _numbers(piece)) and numbers[2] < numbers[0]:
            raise _unreadable(piece)
        self.fixed["smem_layout"] = piece.replace("x", ":")

    def _transform(self, letter: str, name: str) -> None:
        self.fixed[f"{letter}_transform"] = _ACTIVATIONS[name]

    def _epilogue(self, flag: str, value: str) -> None:
        (self.fixed[flag],) = _EPILOGUE_FLAGS[flag].parse(value)

    def _conversion(self, name: str) -> None:
        self.pattern.is_mixed = True
        self.fixed |= _CONVERSIONS[name]

    def _granule(self, size: str) -> None:
        """Zero points are stored by granules too, where there are no groups."""
        if self.fixed.get("scales", GROUP) == GROUP:
            self.pattern.granule = self.usual[GROUP_SIZE_FLAG.name] = int(size)

    def _grouped(self, most: str | None) -> None:
        self.usual["num_groups"] = min(MAX_GROUPS, int(most or 1))
        if not most:
            self.usual["m_is_one_groups"] = True

    def _grouped_along_k(self) -> None:
        self.fixed["group_dim"], self.usual["num_groups"] = "k", 8

    def _cluster_split(self, count: str) -> None:
        self.fixed |= {"split_k_mode": "serial", "cluster_k": int(count)}

    def _split(self, mode: str) -> None:
        (self.fixed if self.own else self.usual)["split_k_mode"] = mode
        if mode == "serial":
            self.usual["split_k_slices"] = 2

    def _switch(self, piece: str) -> None:
        self.fixed[{"swap": "swap_ab", "pdl": "use_pdl"}.get(piece, "fast_accum")] = True

    def _inexact(self, piece: str) -> None:
        instead = {
            "cpasync": "wgmma kernels load by TMA, after repacking rows that it cannot address",
            "nosmem": "the epilogue passes through shared memory",
        }
        self.pattern.notices.append(f"in place of {piece}, {instead[piece]}")

    def finished(self) -> GemmPattern:
        if self.own and "inst_m" in self.fixed and not self.pattern.text.endswith("*"):
            self.usual = {"swap_ab": False, **self.usual}
            if "split_k_mode" not in self.fixed:
                self.usual["split_k_slices"] = 1
            if self.fixed.get("B type") in FOUR_BITS:
                self.usual["scales"] = NONE
            self.pattern.usual = self.usual
        a, b = (self.fixed.get(f"{name} type") for name in "AB")
        if (is_narrow(a, b) or is_narrow(b, a)) and not self.own:
            if self.fixed.get("schedule") == "pingpong":
                self.usual.pop("consumers", None)
                self.pattern.notices.append("in place of pingpong, the warpgroups share each tile")
            if self.fixed.get("schedule") == "multistage":  # These kernels only convert.
                self.usual["scales"] = NONE
        return self.pattern


def _unreadable(piece: str) -> BadValue:
    for lacking, what in _LACKING.items():
        if re.fullmatch(lacking, piece):
            return BadValue(f"{piece} names {what}")
    return BadValue(
        f"cannot read {piece!r} as part of a kernel's name; write whole parts between _ and *, "
        "such as s16816gemm, f16, 256x128_32x3, tn or pingpong"
    )
