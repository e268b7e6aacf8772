"""The peers of `tileprof gemm`."""

from .cublaslt import CUBLASLT
from .cutlass.peer import CUTLASS
from .deepgemm import DEEPGEMM
from .inductor import TRITON
from .quack import QUACK

LIBRARIES = {peer.name: peer for peer in (CUTLASS, CUBLASLT, TRITON, QUACK, DEEPGEMM)}
