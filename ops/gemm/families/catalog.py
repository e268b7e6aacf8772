"""The kernel families, by the values of `--schedule`."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from ..config import GemmConfig
from ..kernel import GemmKernel, Operands
from .block import BLOCK
from .family import Family, TiledFamily
from .multistage import MULTISTAGE
from .narrow.family import NARROW
from .sm90 import COOPERATIVE, PINGPONG

TILED: Mapping[str, TiledFamily[Any]] = {
    x.name: x for x in (COOPERATIVE, PINGPONG, MULTISTAGE, NARROW)
}
FAMILIES: Mapping[str, Family[Any]] = {**TILED, BLOCK.name: BLOCK}


@lru_cache(maxsize=4096)  # A sweep meets the same configs again and again.
def kernel_of(config: GemmConfig, operands: Operands) -> GemmKernel:
    return FAMILIES[config.schedule].kernel(config, operands)
