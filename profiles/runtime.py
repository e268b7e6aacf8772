"""Loads and launches compiled kernels through the DSL's C runtime; the compiler is not needed."""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import addressof, byref, c_size_t, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

from cuda.bindings import driver

from ..ops.scalars import field_types
from .artifact import ENTRY_POINT, Artifact
from .device import checked

_C_TYPES = {"Int32": ctypes.c_int32, "Int64": ctypes.c_int64, "Float64": ctypes.c_double}


@cache
def _library(path: Path) -> ctypes.CDLL:
    library = ctypes.CDLL(str(path))
    library.CuteDSLRT_GetErrorString.restype = ctypes.c_char_p
    return library


@cache
def _c_types(argument_type: type[Any]) -> list[Any]:
    return [_C_TYPES[name] for name in field_types(argument_type)]


class LoadedKernel:
    """Needs a current CUDA context."""

    def __init__(self, runtime: Path, artifact: Artifact, sms: int) -> None:
        self._library = library = _library(runtime)
        self._module, self._function = c_void_p(), c_void_p()
        code = artifact.code
        self._check(
            library.CuteDSLRT_Module_Create_From_Bytes(
                byref(self._module), code, c_size_t(len(code)), None, c_size_t(0)
            )
        )
        name = ENTRY_POINT.encode()
        self._check(
            library.CuteDSLRT_Module_Get_Function(byref(self._function), self._module, name)
        )
        self.resident = _resident_clusters(artifact, sms)

    def _check(self, code: int) -> None:
        if code:
            raise RuntimeError(self._library.CuteDSLRT_GetErrorString(code).decode())

    def bind(self, arguments: Sequence[Any], stream: int) -> Callable[[], None]:
        """A call that enqueues one launch. `arguments` is the kernel's NamedTuple."""
        status = ctypes.c_int32()
        values = [kind(x) for kind, x in zip(_c_types(type(arguments)), arguments, strict=True)]
        values += [c_void_p(stream), status]
        addresses = (c_void_p * len(values))(*map(addressof, values))

        def launch() -> None:
            code = self._library.CuteDSLRT_Function_Run(
                self._function, addresses, c_size_t(len(values))
            )
            if status.value:
                raise RuntimeError(f"the launch failed with CUDA error {status.value}")
            self._check(code)

        return launch

    def unload(self) -> None:
        self._check(self._library.CuteDSLRT_Module_Destroy(self._module))


def _resident_clusters(artifact: Artifact, sms: int) -> int:
    """How many of the kernel's clusters the GPU runs at once, one block to an SM.

    Clusters cannot span the groups that SMs come in, and cards of one name differ in those.
    """
    record = artifact.record
    if record["cluster"] == 1:
        return sms
    module = checked(driver.cuModuleLoadData(artifact.cubin))
    try:
        function = checked(driver.cuModuleGetFunction(module, record["symbol"].encode()))
        opt_in = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        checked(driver.cuFuncSetAttribute(function, opt_in, record["shared_bytes"]))
        cluster = driver.CUlaunchAttribute()
        cluster.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        shape = cluster.value.clusterDim
        shape.x, shape.y, shape.z = record["cluster"], 1, 1
        config = driver.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = record["cluster"] * sms, 1, 1
        config.blockDimX, config.blockDimY, config.blockDimZ = record["threads"], 1, 1
        config.sharedMemBytes, config.attrs, config.numAttrs = record["shared_bytes"], [cluster], 1
        most = checked(driver.cuOccupancyMaxActiveClusters(function, config))
        return min(most, sms // record["cluster"])
    finally:
        checked(driver.cuModuleUnload(module))
