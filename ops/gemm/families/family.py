"""What every kernel family provides. `catalog.py` lists the families."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from ...hardware.targets import Target
from ...search import Objection, Pins
from ..config import GemmConfig
from ..instructions import Shape
from ..kernel import GemmKernel, Operands, SplitK
from ..problem import GemmProblem
from . import rules

if TYPE_CHECKING:
    from ..cost.traits import Traits

Kernel = TypeVar("Kernel", bound=GemmKernel)


class Family(ABC, Generic[Kernel]):
    """The kernels of one value of `--schedule`."""

    name: str
    own_flags: ClassVar[tuple[str, ...]] = ()  # Other families' rows leave these out.
    conflict_free_layouts: ClassVar[tuple[str, ...]] = ()  # Values of `--smem_layout`.

    def serves(self, operands: Operands) -> bool:
        """Return whether it has kernels for this kind of weights."""
        return operands.weights is None

    @abstractmethod
    def kernel(self, config: GemmConfig, operands: Operands) -> Kernel: ...

    @abstractmethod
    def shared_bytes(self, kernel: Kernel) -> int: ...

    @abstractmethod
    def objections(self, config: GemmConfig, kernel: Kernel, target: Target) -> Iterator[Objection]:
        """Yield the family's own rules that the config breaks. Only the first is asked for."""

    @abstractmethod
    def size_objections(self, config: GemmConfig, problem: GemmProblem) -> Iterator[Objection]: ...

    @abstractmethod
    def label(self, config: GemmConfig, kernel: Kernel) -> str:
        """Return the kernel in words: its family and tile, and further phrases after commas."""

    @abstractmethod
    def traits(self, kernel: Kernel, target: Target) -> "Traits":
        """Return the kernel's numbers for the cost model. Only this call may load numpy."""

    def shared_objections(
        self, config: GemmConfig, operands: Operands, target: Target
    ) -> Iterator[Objection]:
        """Yield the broken rules that no choice of the open flags could mend."""
        return rules.of_every_family(config, operands, target)

    def objection(self, config: GemmConfig, operands: Operands, target: Target) -> Objection | None:
        """Return the first rule that the config breaks, whatever the problem's size."""
        if shared := next(self.shared_objections(config, operands, target), None):
            return shared._replace(always=True)
        return next(self.objections(config, self.kernel(config, operands), target), None)

    def as_built(self, config: GemmConfig, operands: Operands) -> GemmConfig:
        """Return the config with true values for the flags that are given as limits."""
        return config


class TiledFamily(Family[Kernel]):
    """A family that cuts D into tiles, so that one kernel serves problems of every size."""

    def is_offered(self, pins: Pins, target: Target) -> bool:
        """Return whether it is considered where `--schedule` is open."""
        return True

    @abstractmethod
    def candidates(self, pins: Pins, operands: Operands, target: Target) -> Iterator[GemmConfig]:
        """Yield the configs that are worth considering. A given flag is used, right or wrong."""

    def shared_objections(
        self, config: GemmConfig, operands: Operands, target: Target
    ) -> Iterator[Objection]:
        yield from super().shared_objections(config, operands, target)
        yield from rules.of_tiled_families(config, operands)

    def size_objections(self, config: GemmConfig, problem: GemmProblem) -> Iterator[Objection]:
        return rules.tile_counts(config, problem)


def common_fields(config: GemmConfig, operands: Operands) -> dict[str, Any]:
    """Return the fields of `GemmKernel`. It is here that `swap_ab` turns m and n round."""
    c, order = config, -1 if config.swap_ab else 1
    rows, columns = (c.cta_m, c.cta_n)[::order]
    cluster_rows, cluster_columns = (c.cluster_m, c.cluster_n)[::order]
    split = SplitK.CLUSTER if c.cluster_k > 1 else SplitK(c.split_k_mode)
    return {
        "schedule": c.schedule,
        "operands": operands.swapped if c.swap_ab else operands,
        "swapped": c.swap_ab,
        "tile": Shape(rows, columns, c.cta_k),
        "inst": Shape(c.inst_m, c.inst_n, c.inst_k),
        "warps": Shape(c.warps_m, c.warps_n, c.warps_k),
        "cluster": Shape(cluster_rows, cluster_columns, c.cluster_k),
        "stages": c.stages,
        "split": SplitK.NONE if split == SplitK.SERIAL and c.split_k_slices == 1 else split,
        "pdl": c.use_pdl,
    }


def tiled_label(name: str, config: GemmConfig, kernel: GemmKernel, *own: str) -> str:
    c = config
    parts = [f"{name} {c.cta_m}x{c.cta_n}x{c.cta_k}", f"{c.stages} stages", *own]
    if c.swap_ab:
        parts.append("swapped")
    if kernel.split == SplitK.STREAM:
        parts.append("stream-K")
    elif kernel.split:
        parts.append(f"{c.split_k_slices} {kernel.split} slices")
    return ", ".join(parts)


def options(pins: Pins, flag: str, open_values: Sequence[Any]) -> Sequence[Any]:
    """Return the flag's given value, or else the values that it may take."""
    return (pins[flag],) if flag in pins else open_values
