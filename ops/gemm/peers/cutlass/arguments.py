"""A GEMM's tensors in the terms of nvidia-cutlass-operators."""

from typing import Any

import cutlass.operators as operators
import torch


def gemm_arguments(
    tensors: dict[str, torch.Tensor], sums: torch.dtype, epilogue: str, scalars: dict[str, float]
) -> Any:
    """Microscales must be in the tensor cores' order already."""
    a, b, out = tensors["a"], tensors["b"], tensors["out"]
    if "offsets" in tensors:
        return operators.IndexPtrGroupedGemmArguments(a, b, out, sums, tensors["offsets"], "m")
    if "scale_a" in tensors:
        block = int(scalars["block"])
        scale_type = torch.float8_e4m3fn if block == 16 else torch.float8_e8m0fnu
        mode = operators.ScaleMode[f"Blockwise1x{block}"]
        order = operators.ScaleSwizzleMode.Swizzle32x4x4
        a, b = (
            operators.ScaledOperand(
                x.view(torch.float4_e2m1fn_x2) if x.dtype == torch.uint8 else x,
                tensors[name].view(scale_type),
                mode,
                order,
            )
            for x, name in ((a, "scale_a"), (b, "scale_b"))
        )
    read = {name: tensors[name] for name in ("c", "bias") if name in tensors}
    fused = operators.EpilogueArguments(epilogue, D=out, **read, **scalars) if epilogue else None
    return operators.GemmArguments(a, b, out, sums, fused)
