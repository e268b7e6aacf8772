"""Holds each installed peer's row against its library, called directly. It needs a GPU.

The problem is 4096 cubed in bf16. The direct calls are timed by `timer.py`. cuBLASLt has no call of
one line, so for it only the timer and the tensors differ.
"""

import math
from collections.abc import Callable
from functools import partial

import click
import torch
import torch._inductor.config

import timer
from tileprof.ops.gemm.operation import GEMM
from tileprof.profiles.device import find_device
from tileprof.profiles.measure import timing
from tileprof.profiles.measure.bench import Bench
from tileprof.profiles.peers.cases import PeerCase, installed
from tileprof.profiles.settings import Settings

Call = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], object]
# Inductor's tuner does not choose the same twice, and its choices differ by 5% at the power limit.
_ONE_TEMPLATE = {
    "test_configs.autotune_choice_name_regex": "tma",
    "test_configs.autotune_choice_desc_regex": "BLOCK_K=64, BLOCK_M=256, BLOCK_N=128",
}


def direct(case: PeerCase, kernel_name: str, first: list[torch.Tensor]) -> Call:
    if case.name == "quack":  # Its own tuner chooses.
        from quack.gemm_interface import gemm

        return partial(gemm, split_k=None)
    if case.name == "deepgemm":
        import deep_gemm

        return lambda a, b, d: deep_gemm.bf16_gemm_nt(a, b.T, d, compiled_dims="nk")
    if case.name == "triton":
        from tileprof.ops.gemm.peers.inductor import OPTIONS

        compiled = torch.compile(lambda a, b: a @ b, dynamic=False, options={**OPTIONS})
        return lambda a, b, d: compiled(a, b)
    if case.name == "cublaslt":
        named = ("a", "b", "out")
        bind = case.peer.adapt(case.problem, None, dict(zip(named, first, strict=True))).ways
        return lambda *tensors: bind[kernel_name](dict(zip(named, tensors, strict=True)))()
    import cutlass.operators as operators

    from tileprof.ops.gemm.peers.cutlass.library import design_of

    arguments = operators.GemmArguments(*first, torch.float32)
    *_, operator = operators.get_operators(
        arguments, lambda x: design_of(x, 16) == case.selected.design
    )
    built = operator.compile(arguments)
    return lambda *tensors: operator.run(
        operators.GemmArguments(*tensors, torch.float32), built, torch.cuda.current_stream()
    )


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice([*GEMM.peers]))
@torch._inductor.config.patch(_ONE_TEMPLATE)
def main(names: tuple[str, ...]) -> None:
    m = n = k = 4096
    gpu = find_device()
    bench = Bench(gpu, None)
    p = GEMM.make_request(GEMM.read_point({"m": m, "n": n, "k": k, "A": "bf16"})).problem
    bench.open(p, Settings())
    count = min(512, math.ceil(3 * gpu.l2_bytes / p.bytes))
    copies = [[timer.random(m, k), timer.random(n, k).T, timer.random(m, n)] for _ in range(count)]
    print(f"{p.size_label} on {gpu.name}\n{'Peer':10}{'Row, us':>10}{'Direct, us':>12}{'Ratio':>8}")
    for name, peer in GEMM.peers.items():
        if not installed(peer) or name not in (names or GEMM.peers):
            continue
        case = PeerCase(p, name, peer.selection and peer.selection.kernels(p, gpu.card, {})[0])
        (outcome,) = bench.measure([(case, None)], timing.FINAL)
        if not outcome.time:
            print(f"{name:10}{outcome.reason}")
            continue
        call, row = direct(case, outcome.cells["Operation"], copies[0]), outcome.time.milliseconds
        _, lap = timer.microseconds(
            [lambda f=f: [f(*x) for x in copies] for f in (lambda a, b, d: a @ b, call)],
            is_throttled=True,
        )
        print(f"{name:10}{1000 * row:10.2f}{lap / count:12.2f}{1000 * row * count / lap:8.3f}")


if __name__ == "__main__":
    main()
