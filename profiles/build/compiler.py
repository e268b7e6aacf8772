"""Compiles one kernel. This runs in a worker that sees no GPU and serves a single architecture."""

import importlib
import os
import platform
import re
import tempfile
import warnings
from pathlib import Path
from typing import Any

from ...ops.protocol import Buildable
from ...ops.scalars import blank
from .artifact import ENTRY_POINT, Artifact


def worker_environment(arch: str) -> dict[str, str]:
    """The DSL reads its architecture once, on import."""
    return {"CUTE_DSL_ARCH": arch, "CUDA_VISIBLE_DEVICES": "", "CUTE_DSL_DISABLE_FILE_CACHING": "1"}


def _host_target() -> str:
    """Name the plainest CPU of this machine's type. The DSL's default is the very CPU that builds,
    whose vector instructions the GPU's machine may lack.
    """
    cpu = "x86-64" if platform.machine() == "x86_64" else "generic"
    return f"llvm -mtriple={platform.machine()}-unknown-linux-gnu -mcpu={cpu}"


def _options(folder: str) -> str:
    return f"--gpu-arch {os.environ['CUTE_DSL_ARCH']} --keep-ptx --keep-cubin --dump-dir {folder}"


def _kept(folder: str) -> tuple[bytes, str]:
    """`compiled.__cubin__` misses the files of sm_110, which CUDA 12 calls sm_101."""
    cubin, ptx = (next(Path(folder).glob(pattern)) for pattern in ("*.cubin", "*.ptx"))
    return cubin.read_bytes(), ptx.read_text()


def compile_kernel(kernel: Buildable) -> Artifact:
    module = importlib.import_module(kernel.module)
    return (
        _own(kernel, module.launch) if hasattr(module, "launch") else _peers(kernel, module.build)
    )


def _peers(kernel: Buildable, build: Any) -> Artifact:
    """It has no object file: where it runs, its library compiles it again for that card."""
    from cutlass import cute

    from .cubin import resources

    with tempfile.TemporaryDirectory() as folder:
        made = []

        def compile(entry: Any, *arguments: Any) -> None:
            options = f"{_options(folder)} --enable-tvm-ffi"
            made.append(cute.compile(entry, *arguments, options=options))

        notes = build(kernel, compile)
        cubin, ptx = _kept(folder)
    (used,) = resources(cubin).values()
    shared_bytes = _launched_bytes(str(made[0].ir_module))
    return Artifact(b"", cubin, ptx, {**notes, **used._asdict(), "shared_bytes": shared_bytes})


def _launched_bytes(host_code: str) -> int | None:
    """Return the shared memory that the DSL counted, which only its cudaLaunchConfig_t shows."""
    field = r"(%\d+) = llvm.getelementptr %\d+\[0, 2\] .*array<3 x i32>, i64, ptr, ptr, i32\)>"
    if not (stored := re.search(rf"{field}\s+llvm.store (%\d+), \1 : i64", host_code)):
        return None
    constant = rf"{stored[2]} = llvm.mlir.constant\((\d+) : i64\)"
    values = re.findall(constant, host_code[: stored.start()].rpartition("llvm.func")[2])
    return int(values[0]) if values else None


def _own(kernel: Any, launch: Any) -> Artifact:
    import cutlass
    from cutlass import cute
    from cutlass.cute.runtime import make_fake_stream

    from ...ops.kernels import record
    from .cubin import resources

    arguments = blank(kernel.argument_type, lambda name: getattr(cutlass, name)(0))
    record.take()
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("error", DeprecationWarning)  # the DSL's series is pinned
        options = f"{_options(folder)} --divmod-semantics=legacy --host-target '{_host_target()}'"
        compiled = cute.compile(launch, kernel, arguments, make_fake_stream(), options=options)
        code = compiled.dump_to_object(ENTRY_POINT)
        cubin, ptx = _kept(folder)
    notes = record.take()
    functions = resources(cubin)
    symbol = next(name for name in functions if re.fullmatch(rf"{kernel.name}_\d+", name))
    notes.update(notes["launches"][kernel.name], symbol=symbol, **functions[symbol]._asdict())
    return Artifact(code, cubin, ptx, notes)
