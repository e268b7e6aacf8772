"""Sets a peer up for a problem, in the GPU's process."""

import importlib
from collections.abc import Callable
from functools import partial

from ...ops.peer import Adapter, Tensors, Unsupported
from ...ops.verify.workload import Workload
from ..impl import loading
from ..peers.cases import NotSupported, PeerCase, installed
from . import timing
from .contenders import Contender, Function
from .replay import MAX_LAUNCHES
from .timing import Timer

_SHORTLISTED = 3  # A burst cannot show what a kernel does at the power limit.


class Packed:
    """The library's own form of some operands, for each copy. Its addresses never change."""

    def __init__(self, workload: Workload, adapter: Adapter, copies: int) -> None:
        self._pack = lambda: loading.call(adapter.pack, workload.tensors(0))
        first = self._pack()
        self.copies: list[Tensors] = [
            {name: x.clone() for name, x in first.items()} for _ in range(copies)
        ]

    def refresh(self) -> None:
        """The checks change the data, in all copies alike."""
        for name, tensor in self._pack().items():
            for copy in self.copies:
                copy[name].copy_(tensor)


class PeerFunction(Function):
    def __init__(
        self, workload: Workload, case: PeerCase, adapter: Adapter, way: str, packed: Packed
    ) -> None:
        super().__init__(workload, case, adapter.returns_result)
        self._bind, self._packed = adapter.ways[way], packed
        self._launches: dict[int, Callable[[], object]] = {}
        version = ", ".join(filter(None, (installed(case.peer), adapter.version)))
        self.cells = {"Operation": way, "PeerVersion": version}

    def bound(self, copy: int) -> Callable[[], object]:
        self.workload.configure_torch()
        if copy not in self._launches:
            tensors = {**self.workload.tensors(copy), **self._packed.copies[copy]}
            self._launches[copy] = partial(loading.call, loading.call(self._bind, tensors))
        return self._launches[copy]

    def prepare(self) -> None:
        self._packed.refresh()
        super().prepare()


def fastest_way(
    workload: Workload, case: PeerCase, copies: int, graph: Callable[[Contender, int], Timer]
) -> PeerFunction:
    """It raises NotSupported, or WorkerFailure if the library does."""
    workload.configure_torch()
    adapter = loading.call(_adapter, case, workload.tensors(0))
    if isinstance(adapter, str):
        raise NotSupported(adapter, is_fatal=False)
    packed = Packed(workload, adapter, copies)
    ways = [PeerFunction(workload, case, adapter, name, packed) for name in adapter.ways]
    for way in ways:  # A library builds and tunes at its first call.
        way(0)
    if len(ways) == 1:
        return ways[0]
    bursts = {way: timing.measure([graph(way, 1)], timing.SCREEN)[0].milliseconds for way in ways}
    ways = sorted(ways, key=bursts.__getitem__)[:_SHORTLISTED]
    times = timing.measure([graph(way, MAX_LAUNCHES) for way in ways], timing.SHORTLIST)
    return min(zip(ways, times, strict=True), key=lambda pair: pair[1].milliseconds)[0]


def _adapter(case: PeerCase, tensors: Tensors) -> Adapter | str:
    """Or the reason why there is none."""
    try:
        importlib.import_module(case.peer.module)
    except Exception as error:  # It may be built for another torch, or find no CUDA toolkit.
        return f"it cannot be imported ({type(error).__name__}: {error})".partition("\n")[0]
    try:
        return case.peer.adapt(case.problem, case.selected, tensors)
    except Unsupported as reason:
        return str(reason)
