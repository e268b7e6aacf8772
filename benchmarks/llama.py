"""Llama-3-8B's block layers, and their tuned rows."""

from collections.abc import Sequence

import pandas as pd

import tileprof

# The output and input features of a block's linear layers.
LAYERS = {
    "qkv": (6144, 4096),
    "attn_out": (4096, 4096),
    "gate_up": (28672, 4096),
    "down": (4096, 14336),
}


def tuned_rows(ms: Sequence[int], **flags: object) -> pd.DataFrame:
    problems = pd.DataFrame([(m, n, k) for n, k in LAYERS.values() for m in ms], columns=[*"mnk"])
    return tileprof.tune(problems=problems, A="bf16", best=True, **flags)
