"""The order in which Blackwell's tensor cores read microscales."""

import torch


def tiled_scales(scales: torch.Tensor) -> torch.Tensor:
    """Return the bytes of (..., lines, blocks) scales, in tiles of 128 lines by 4 blocks.

    Within a tile, lines that are 32 apart lie side by side.
    """
    lines, blocks = scales.shape[-2:]
    padded = torch.nn.functional.pad(scales.view(torch.uint8), (0, -blocks % 4, 0, -lines % 128))
    return padded.reshape(-1, 4, 32, (blocks + 3) // 4, 4).transpose(1, 3).flatten()
