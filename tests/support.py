"""What the tests share: flags as text, and seeded random kernels."""

import math
import random
import subprocess
import sys

from tileprof.ops.catalog import OPERATIONS
from tileprof.ops.errors import Refusal
from tileprof.ops.gemm.epilogue import ACTIVATIONS, TRANSFORMS
from tileprof.ops.hardware.targets import TARGETS, known_cards
from tileprof.ops.transpose.kernel import ELEMENTWISE, MATRIX_VARIANTS
from tileprof.profiles.device import Device

H100 = known_cards(TARGETS["sm_90a"])[0]

# An Arguments line, as cutlass_profiler prints it.
PASTED = r"""
--gemm_kind=universal --m=4096 --n=4096 --k=4096 --A=f16:row --B=f16:column --C=f16:column \
--D=f16:column --alpha=1 --beta=0 --split_k_mode=serial --split_k_slices=1 --batch_count=1 \
--raster_order=heuristic --runtime_input_datatype_a=invalid --runtime_input_datatype_b=invalid \
--use_pdl=false --swizzle_size=1 --op_class=tensorop --accum=f16 --cta_m=256 --cta_n=128 \
--cta_k=32 --cluster_m=1 --cluster_n=1 --cluster_k=1 --cluster_m_fallback=0 \
--cluster_n_fallback=0 --cluster_k_fallback=0 --stages=2 --warps_m=4 --warps_n=2 --warps_k=1 \
--inst_m=16 --inst_n=8 --inst_k=8 --min_cc=75 --max_cc=1024
"""

# Those that tests/faulty_bench.py can plant, and what each is reported as.
FAULTS = {
    "dropped_k_tile": "small integers",
    "wrong_element": "1 of ",
    "unwritten_tile": "is nan",
    "nan": "is nan",
    "write_past_end": "outside its output",
    "right_once": "uniform data",
    "right_until_timed": "after the timed replays",
}


def imported_by(arguments):
    """The modules that a new process holds after this command."""
    script = f"import sys; from tileprof.cli.main import execute; execute({arguments});"
    script += "print(); print(*sys.modules)"
    command = [sys.executable, "-P", "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return set(done.stdout.splitlines()[-1].split())


def pretend_device(index=0):
    facts = (90, 132, 2**18, 232448, 2**32, 1980, 2619, 3352, "13")
    return Device("Pretend H100", *facts, f"GPU-{index:08}", index, "here")


def requests(line):
    """For `gemm m=64 stages=2,3`: one request for each point."""
    name, *words = line.split()
    operation = OPERATIONS[name]
    texts = {flag.lstrip("-"): [value] for flag, value in (word.split("=") for word in words)}
    assert set(texts) <= set(operation.flags)
    return [operation.make_request(flags) for flags in operation.points(operation.axes(texts))]


def cases(line, card=H100):
    return [next(request.ranked(card)) for request in requests(line)]


def case(line, card=H100):
    (only,) = cases(line, card)
    return only


def accepted(draw, count, seed):
    """The first `count` drawn lines that the rules accept."""
    rng, lines = random.Random(seed), []
    while len(lines) < count:
        line = draw(rng)
        try:
            case(line)
        except Refusal:
            continue
        lines.append(line)
    return lines


def _extent(rng, most):
    unit = rng.choice([1, 2, 4, 8, 16, 16, 16])
    return rng.randint(1, most // unit) * unit


def _layout(rng):
    return rng.choice(["row", "column"])


def _problem(rng, source, k_major):
    other = rng.choice(["e4m3", "e5m2"]) if source.startswith("e") else source
    outputs = ["f16", "bf16", "f16", "bf16", "f32", "f32", "e4m3", "e5m2", "s8"]
    outputs = {"f64": ["f64"], "s8": ["s32", "s32", "s8", "f32"]}.get(source, outputs)
    d_layout = _layout(rng)
    return {
        "m": _extent(rng, rng.choice([40, 700, 2500])),
        "n": _extent(rng, rng.choice([40, 700, 2500])),
        "k": _extent(rng, rng.choice([100, 1500])),
        "batch_count": rng.choice([1, 1, 3]),
        "A": f"{source}:{'row' if k_major else _layout(rng)}",
        "B": f"{other}:{'column' if k_major else _layout(rng)}",
        "C": f"{rng.choice(outputs)}:{rng.choice([d_layout, _layout(rng)])}",
        "D": f"{rng.choice(outputs)}:{d_layout}",
        "alpha": rng.choice([1, -3, 0.25]),
        "beta": rng.choice([0, 0, 2, -0.5]),
        "accum": rng.choice(["f16", "f32", "f32"]) if source == "f16" else None,
        "fast_accum": rng.random() < 0.5 if source.startswith("e") else None,
        "raster_order": rng.choice(["along_m", "along_n"]),
        "swizzle_size": rng.choice([1, 2, 3, 8]),
        "use_pdl": rng.random() < 0.3,
    }


def _line(operation, flags):
    return " ".join([operation, *(f"{name}={v}" for name, v in flags.items() if v is not None)])


def draw_wgmma(rng):
    source = rng.choice(["f16", "f16", "bf16", "bf16", "bf16", "tf32", "e4m3", "e5m2", "s8"])
    swap = rng.random() < 0.3
    tile = (rng.choice([8, 24, 32, 64, 64, 128, 128, 192, 256]), 8 * rng.randint(1, 32))
    mode = rng.choice(["serial", "serial", "serial", "parallel", "stream"])
    kernel = {
        "schedule": rng.choice(["cooperative", "cooperative", "pingpong"]),
        "consumers": rng.choice([1, 2, 2, 3]),
        "swap_ab": swap,
        "cta_m": tile[swap],
        "cta_n": tile[not swap],
        "cta_k": rng.choice([16, 32, 64, 64, 96, 128, 256]),
        "stages": rng.choice([2, 3, 5, None]),
        "cluster_m": rng.choice([1, 1, 2, 2, 3, 4]),
        "cluster_n": rng.choice([1, 1, 2]),
        "inst_n": rng.choice([None, None, None, 16, 64]),
        "split_k_mode": mode,
        "split_k_slices": 1 if mode == "stream" else rng.choice([1, 1, 2, 7]),
    }
    if mode == "serial" and rng.random() < 0.35:
        kernel["cluster_k"] = kernel["split_k_slices"] = rng.choice([2, 2, 3, 4, 7, 8])
    k_major = source not in ("f16", "bf16") and rng.random() < 0.5  # Others are transposed first.
    return _line("gemm", _problem(rng, source, k_major) | kernel)


def draw_multistage(rng):
    source, inst = rng.choice(
        [
            *((source, (1, 1, 1)) for source in ("f32", "f32", "f64", "f16")),
            *((source, (16, 8, k)) for source in ("f16", "bf16") for k in (8, 16, 16)),
            *(("tf32", (16, 8, k)) for k in (4, 8)),
            *(("f64", (m, 8, 4)) for m in (8, 16)),
            *((source, (16, 8, 32)) for source in ("e4m3", "e5m2", "s8")),
            *(("s8", (m, 8, 16)) for m in (8, 16)),
        ]
    )
    warps = (rng.choice([1, 2, 2, 3, 4]), rng.choice([1, 2, 2, 3]), rng.choice([1, 1, 1, 2, 3]))
    steps = (rng.choice([4, 8]), rng.choice([4, 8]), 2) if inst[0] == 1 else inst
    kernel = {
        "schedule": "multistage",
        "stages": rng.choice([2, 3, 4, 7]),
        "smem_layout": rng.choice(
            [None, None, "plain", "padded", "swizzled", "swizzled:3:3:3", "swizzled:2:0:5"]
        ),
        "copy_bytes": rng.choice([None, None, None, 1, 2, 4, 8]),
        "split_k_mode": rng.choice(["serial", "serial", "parallel"]),
        "split_k_slices": rng.choice([1, 1, 2, 5]),
    }
    for axis, count, step, extent in zip("mnk", warps, steps, inst, strict=True):
        tile = count * step * rng.randint(1, 4)
        kernel |= {f"cta_{axis}": tile, f"warps_{axis}": count, f"inst_{axis}": extent}
    return _line("gemm", _problem(rng, source, k_major=False) | kernel)


def draw_block(rng):
    source, inst = rng.choice(
        [
            *((source, (1, 1, 1)) for source in ("f32", "f32", "f64", "f16")),
            *((source, (16, 8, k)) for source in ("f16", "bf16") for k in (8, 16)),
            *(("tf32", (16, 8, k)) for k in (4, 8)),
        ]
    )
    flags = _problem(rng, source, k_major=False)
    flags |= {"raster_order": None, "swizzle_size": None, "schedule": "block"}
    flags |= {axis: _extent(rng, rng.choice([16, 48])) for axis in "mnk"}
    flags |= {f"inst_{axis}": extent for axis, extent in zip("mnk", inst, strict=True)}
    flags |= {f"{x}_transform": rng.choice([None, None, *TRANSFORMS]) for x in "abcd"}
    flags |= {
        "batch_count": rng.choice([1, 7, 1001]),
        "cta_m": rng.choice([None, None, flags["m"], 50]),
        "cta_k": rng.choice([None, None, flags["k"], 64]),
        "cta_batch": rng.choice([None, 1, 3, 8]),
        "warps_m": rng.choice([None, 1, 2, 3]),
        "warps_n": rng.choice([None, 1, 2]),
        "smem_layout": rng.choice([None, "plain", "padded"]),
    }
    return _line("gemm", flags)


def with_fusions(draw):
    """The same kernels with a bias, an activation or scales."""

    def drawn(rng):
        flags = dict(word.split("=") for word in draw(rng).split()[1:])
        flags["bias"] = rng.choice(["none", "n", "n", "m"])
        flags["d_transform"] = rng.choice([*ACTIVATIONS, "swiglu", "geglu", "identity"])
        flags["c_transform"] = rng.choice(["identity", "identity", "abs"])
        if flags["A"].startswith(("e", "s8")):
            flags["scales"] = rng.choice(["none", "tensor", "row", "block", "block", "block"])
        if flags.get("scales") == "block":
            flags |= {"cta_k": rng.choice([128, 256]), "fast_accum": None, "stages": None}
        if ACTIVATIONS[flags["d_transform"]].is_gate:
            flags |= {"n": -(-int(flags["n"]) // 16) * 16, "beta": 0, "cluster_k": None}
            flags |= {"split_k_mode": None, "split_k_slices": None}
        return _line("gemm", flags)

    return drawn


def with_pitches(draw):
    """The same kernels on views of wider matrices, whose pitches are whole vectors or not."""

    def drawn(rng):
        line, pitches = draw(rng), {}
        try:
            problem = requests(line)[0].problem
        except Refusal:
            return line
        for name in (name for name in "abcd" if name in problem.storage):
            length = problem.lines(problem.storage[name]).length
            whole = -(-length // 16) * 16
            pitches[f"ld{name}"] = rng.choice(
                [None, whole, whole + 16, whole + 48, length + rng.choice([1, 2, 4])]
            )
        return _line(line, pitches)

    return drawn


def draw_grouped(rng):
    flags = dict(word.split("=") for word in with_fusions(draw_wgmma)(rng).split()[1:])
    if rng.random() < 0.4:
        flags |= {"bias": None, "d_transform": None}
    flags |= dict.fromkeys(("split_k_mode", "split_k_slices", "cluster_k", "batch_count"))
    flags |= {"A": flags["A"].replace("column", "row"), "n": min(int(flags["n"]), 528)}
    flags["num_groups"] = rng.choice([1, 3, 8, 32, 33, 70, 200])
    return _line("gemm", flags | {"group_sizes": rng.choice(["even", "random", "skewed"])})


def draw_k_grouped(rng):
    flags = dict(word.split("=") for word in draw_wgmma(rng).split()[1:])
    source = rng.choice(["bf16", "bf16", "f16"])
    flags |= dict.fromkeys(("split_k_mode", "split_k_slices", "cluster_k", "batch_count"))
    flags |= {"A": f"{source}:column", "B": f"{source}:row", "group_dim": "k"}
    flags |= {"m": _extent(rng, 600), "n": _extent(rng, 600), "k": rng.randint(1, 3000)}
    flags["num_groups"] = rng.choice([1, 3, 8, 33, 70])
    return _line("gemm", flags | {"group_sizes": rng.choice(["even", "random", "skewed"])})


def draw_column_scaled(rng):
    flags = dict(
        word.split("=") for word in rng.choice([draw_wgmma, draw_grouped])(rng).split()[1:]
    )
    flags |= {"cta_k": rng.choice([128, 256]), "fast_accum": None, "stages": None}
    return _line("gemm", flags | {"scales": "block", "scale_vec_size_n": 1})


def _narrow_problem(rng):
    codes = rng.choice(["s4", "s4", "u4", "s8", "e4m3", "mxfp4", "mxfp4", "nvfp4"])
    flags = _problem(rng, rng.choice(["f16", "bf16"]), k_major=rng.random() < 0.85)
    flags |= {"B": codes, "accum": None, "m": _extent(rng, rng.choice([20, 70, 600]))}
    flags |= {"n": _extent(rng, 900), "bias": rng.choice(["none", "none", "n", "m"])}
    if not codes.endswith("fp4"):
        flags["scales"] = rng.choice(["none", "tensor", "column", "group", "group", "group"])
        flags["zero_points"] = rng.random() < 0.4
        if flags["scales"] == "group":
            flags["scale_vec_size_k"] = rng.choice([16, 32, 64, 96, 128, 128, 256])
    return flags


def draw_narrow(rng):
    """With wgmma, with groups and with a gate, or with mma.sync."""
    flags, layers = _narrow_problem(rng), rng.choice([1, 1, 2, 4])
    mode = rng.choice(["serial", "serial", "serial", "parallel", "stream"])
    flags |= {"warps_k": layers, "cta_k": 64 * layers * rng.choice([1, 2, 2, 3, 4])}
    flags |= {"split_k_mode": mode, "split_k_slices": 1 if mode == "stream" else rng.choice([1, 3])}
    if rng.random() < 0.3:
        rows, columns = rng.choice([1, 2, 3, 4]), rng.choice([1, 1, 2])
        flags |= {
            "inst_m": 16,
            "warps_m": rows,
            "warps_n": columns,
            "stages": rng.choice([2, 3, 5]),
        }
        flags |= {"cta_n": 16 * rows * rng.randint(1, 3), "cta_m": 8 * columns * rng.randint(1, 4)}
        return _line("gemm", flags)
    team = rng.choice([1, 1, 2, 2, 3, 4])
    flags |= {"warps_n": team, "cta_n": 64 * team * rng.choice([1, 1, 2])}
    flags |= {"cta_m": rng.choice([8, 8, 16, 24, 48, 64, 128, 176, 256])}
    flags |= {f"cluster_{axis}": rng.choice([1, 1, 1, 2]) for axis in "mn"}
    flags["stages"] = rng.choice([2, 3, None])
    flags["d_transform"] = rng.choice([None, None, None, "gelu", "swiglu", "swiglu_clamped"])
    is_grouped, is_gated = rng.random() < 0.25, "glu" in str(flags["d_transform"])
    if is_gated:
        flags |= {"n": -(-flags["n"] // 16) * 16, "beta": 0}
    if is_grouped:
        flags |= {"num_groups": rng.choice([1, 5, 40]), "batch_count": None}
    if is_grouped or is_gated:
        flags |= {"split_k_mode": None, "split_k_slices": None}
    elif mode == "serial" and rng.random() < 0.35:
        flags["cluster_k"] = flags["split_k_slices"] = rng.choice([2, 3, 4])
    return _line("gemm", flags)


def draw_transpose(rng):
    variant = rng.choice(
        [*MATRIX_VARIANTS, "vectorized", "tma", "realigned", "realigned", "realigned"]
    )
    flags = {
        "m": _extent(rng, 900),
        "n": _extent(rng, 900),
        "batch_count": rng.choice([1, 3]),
        "dtype": rng.choice(["u8", "f16", "f32", "f64"]),
        "variant": variant,
        "cta_m": 2 ** rng.randint(0, 8),
        "cta_n": 2 ** rng.randint(0, 8),
        "threads": 2 ** rng.randint(5, 10),
    }
    if variant in ELEMENTWISE:
        flags |= {name: rng.choice([rng.randint(1, 100), 32, 64]) for name in ("cta_m", "cta_n")}
        flags["threads"] = rng.choice([96, 256, "8x32", "16x16", "5x7"])
    return _line("transpose", flags)


def product_op(x, weights, bias=None, activation=None, key=""):
    """Call the op of compiled graphs, on a weight that is in parts."""
    import torch

    import tileprof.nn.torch_ops  # noqa: F401

    first, second, third = [*weights, None, None][:3]
    others = (None, None, None, None, second, third, activation, None, None, False, key, 0)
    return torch.ops.tileprof.product(x, first, bias, *others)


def draw_shape(rng, most):
    """Up to eight dimensions, tiny, odd and round ones alike, and a permutation of them."""
    usual = [1, 2, 3, 4, 7, 8, 16, 33, 64, 96]
    shape = [rng.choice([*usual, rng.randint(1, 700)]) for _ in range(rng.randint(1, 8))]
    while math.prod(shape) > most:
        shape[rng.randrange(len(shape))] = rng.choice([1, 2, 3, 5])
    return shape, rng.sample(range(len(shape)), len(shape))


def draw_permute(rng, most=400_000):
    shape, perm = draw_shape(rng, most)
    flags = {
        "shape": "x".join(map(str, shape)),
        "perm": ",".join(map(str, perm)),
        "dtype": rng.choice(["u8", "f16", "f32", "f64"]),
    }
    if variant := rng.choice([None, "direct", "staged", "staged", "staged"]):
        flags["variant"] = variant
    if variant and rng.random() < 0.6:
        flags |= {name: rng.choice([rng.randint(1, 100), 16, 64]) for name in ("cta_m", "cta_n")}
        flags["threads"] = rng.choice([32, 96, 256, 1024])
    return _line("transpose", flags)


def draw_cast(rng):
    flags = {
        "m": _extent(rng, 700),
        "n": _extent(rng, 700),
        "batch_count": rng.choice([1, 3]),
        "dtype": rng.choice(["bf16", "f16", "f32"]),
        "out_dtype": rng.choice(["fe4m3", "fe5m2"]),
        "scales": rng.choice(["none", "tensor", "block", "block"]),
    }
    if rng.random() < 0.5:
        flags |= {name: rng.choice([128, 256]) for name in ("cta_m", "cta_n")}
        flags["threads"] = rng.choice([64, 128, 256, 512])
    return _line("transpose", flags)


def draw_view(rng, device="cpu", most=20_000):
    """Return a tensor that is sliced, stepped or expanded, and a permutation of its dimensions."""
    import torch

    shape, perm = draw_shape(rng, most)
    dtype = rng.choice([torch.uint8, torch.int16, torch.int32, torch.int64, torch.complex128])
    x = torch.randint(0, 256, shape, device=device).to(dtype)
    starts = (rng.choice([0, 0, min(1, extent - 1)]) for extent in shape)
    x = x[tuple(slice(start, None, rng.choice([1, 1, 1, 1, 2, 5])) for start in starts)]
    return x.expand([rng.choice([1, 3]) if extent == 1 else extent for extent in x.shape]), perm
