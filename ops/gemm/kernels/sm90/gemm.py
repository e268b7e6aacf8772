"""The cooperative and pingpong GEMM kernels: persistent, with TMA loads and wgmma.

The first warpgroups consume. The warp after them produces: it walks the block's units of work and
keeps the ring of stages full, running ahead into the next tile while the last one is stored. Any
block scales are copied by the next warp.

* Cooperative: all consumers share each tile. Where registers allow, a finished tile waits in them,
  converted, and is stored in the shadow of the next tile's first instructions.
* Pingpong: consumers take whole tiles in turn. The tensor cores are handed from one to the next, so
  that one's epilogue hides under another's mainloop.

A unit that covers only part of k leaves partial sums. Once a block has no more to multiply, it adds
up those tiles with their other parts, as `split_k` describes. With `cluster_k`, a tile's parts are
one cluster, which has that one tile and adds in shared memory. No block needs another cluster to be
on the GPU, so the kernel runs on whatever SMs other streams leave free.

With groups along m, the grid is as large as any offsets could need, and a block may find no work.
With groups along k, each unit has its own number of k-tiles.

Under a dependent launch, no thread reads or writes global memory before `griddepcontrol.wait`,
except for the weights that `Overlap` names.
"""

from dataclasses import dataclass
from typing import Any

import cutlass
from cutlass import cute
from cutlass.cute.nvgpu import cpasync

from ....kernels import record
from ....kernels.tiles import along
from ...arguments import GemmArguments, Overlap
from ...families import sm90_plan
from ...families.sm90_plan import Sm90Kernel
from ...kernel import SplitK
from ...workspace import slot_bytes
from .. import group_scheduler, k_group_scheduler, split_k, tile_scheduler
from ..tensors import INTEGERS, Output, from_any_k, output
from ..tile_scheduler import Work
from .block import Block, Descriptors
from .block_scales import scale_tensors
from .consumer import Consumer
from .edges import make_strip_load
from .inputs.parts import joined
from .inputs.repack import readable_inputs
from .load_c import make_c_loads
from .pipeline import Loader, make_load, ring_offsets
from .probe import Probe
from .producer import Producer, copy_scales
from .store import make_stores, staging_bytes


@dataclass(frozen=True)
class Roles:
    """What loads a k-tile, and what multiplies it."""

    loader: type[Loader] = Loader
    consumer: type[Consumer] = Consumer


@cute.jit
def launch(kernel: cutlass.Constexpr, args: GemmArguments, stream: Any) -> None:
    launch_roles(kernel, args, readable_inputs(kernel, args, stream, (0, 1)), Roles(), stream)


@cute.jit
def launch_roles(
    kernel: cutlass.Constexpr,
    args: GemmArguments,
    inputs: Any,
    roles: cutlass.Constexpr,
    stream: Any,
) -> None:
    weights, parts, (apart, is_turned) = joined(kernel, args, inputs[kernel.weights_side])
    a, b = along(kernel.weights_side, weights, inputs[1 - kernel.weights_side])
    if cutlass.const_expr(kernel.operands.cuts_k):
        a, b = from_any_k(a), from_any_k(b)
    out = output(kernel, args)._replace(is_turned=is_turned)
    work = tile_scheduler.plan(kernel, args, INTEGERS)
    tma = Descriptors(
        (make_load(kernel, 0, a, apart), make_load(kernel, 1, b, apart)),
        (make_strip_load(kernel, 0, a), make_strip_load(kernel, 1, b)),
        make_c_loads(kernel, out),
        make_stores(kernel, out.d),
        scale_tensors(kernel, args),
        parts,
    )
    record.launch(
        _gemm,
        (
            kernel,
            roles,
            work,
            _routing(kernel, args),
            tma,
            out,
            args.overlap,
            args.weights_policy,
            _timeline(kernel, args),
        ),
        kernel.name,
        blocks=work.workers * kernel.cluster_size,
        threads=sm90_plan.threads(kernel),
        shared_bytes=_shared_bytes(kernel),
        cluster=kernel.cluster_size,
        stream=stream,
        use_pdl=args.overlap.enabled,
        min_blocks_per_mp=1,
    )
    if cutlass.const_expr(kernel.split == SplitK.PARALLEL):
        split_k.launch_reduction(kernel, out, work, stream, args.overlap.enabled)


def _routing(kernel: Sm90Kernel, args: GemmArguments) -> Any:
    if kernel.operands.cuts_k:
        return k_group_scheduler.plan(args)
    return group_scheduler.plan(kernel, args, INTEGERS) if kernel.is_grouped else None


def _timeline(kernel: Sm90Kernel, args: GemmArguments) -> Any:
    return args.workspace.timeline if kernel.traced else None


def _shared_bytes(kernel: Sm90Kernel) -> int:
    """Count by the traced layouts, so that a test can hold the rules' count against the record."""
    end = ring_offsets(kernel)[1] + staging_bytes(kernel)
    if kernel.split == SplitK.CLUSTER:
        end = max(end, slot_bytes(kernel))
    return end + sm90_plan.tail_bytes(kernel)


@cute.kernel
def _gemm(
    kernel: cutlass.Constexpr,
    roles: cutlass.Constexpr,
    work: Work,
    routing: Any,
    tma: Descriptors,
    out: Output,
    overlap: Overlap,
    weights_policy: Any,
    timeline: Any,
) -> None:
    warp = cute.arch.make_warp_uniform(cute.arch.warp_idx())
    block, producer = Block(kernel, work, tma, Probe(timeline)), 4 * kernel.consumers
    of_producer, of_consumer = sm90_plan.register_split(kernel.consumers, kernel.operands)

    # Three warps set up at once: in a 6 us kernel, this is a tenth of the time.
    if warp == producer:
        _prefetch((*tma.inputs[kernel.is_packed(0) :], *tma.c))
    elif warp == 1:
        block.ring.initialise()
    elif warp == 2:
        _prefetch((*tma.d, *filter(None, tma.strips)))
    if cutlass.const_expr(block.ring.peers > 1):
        cute.arch.cluster_arrive_relaxed()
    if cutlass.const_expr(routing is not None):
        block = block.with_groups(routing)

    if warp >= producer:
        if cutlass.const_expr(sm90_plan.moves_registers(kernel)):
            cute.arch.setmaxregister_decrease(of_producer)
        if warp == producer:
            loader = roles.loader(kernel, block.ring, tma.inputs, block.rank, weights_policy)
            Producer(block, tma, loader).run(overlap)
        else:
            block.await_barriers()
            if cutlass.const_expr(block.ring.scales is not None):  # noqa: SIM102
                if warp == producer + 1:
                    copy_scales(block)
    else:
        block.await_barriers()
        if cutlass.const_expr(sm90_plan.moves_registers(kernel)):
            cute.arch.setmaxregister_increase(of_consumer)
        roles.consumer(block, out, tma, warp).run()


def _prefetch(descriptors: Any) -> None:
    for descriptor in descriptors:
        cpasync.prefetch_descriptor(descriptor.atom)
