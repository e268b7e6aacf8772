"""Times one callable against cuBLAS at 30 m that it was not tuned for. It needs a Hopper GPU.

    python benchmarks/any_m.py [ROWS.csv]

Without a file, Llama-3-8B's block layers are first tuned at three m.
"""

import sys

import pandas as pd
import torch

import tileprof
from llama import LAYERS, tuned_rows
from timer import cold_ratio, summary

TUNED = (16, 128, 2048)
OTHERS = (
    *(1, 2, 5, 8, 12, 24, 32, 40, 64, 72, 96, 130, 160, 200, 256),
    *(300, 384, 500, 513, 640, 777, 1024, 1100, 1536, 1800, 2500, 3333, 4096, 6000, 8192),
)


def main() -> None:
    gemm = tileprof.load(sys.argv[1] if sys.argv[1:] else tuned_rows(TUNED), m=OTHERS)
    torch.cuda.set_stream(torch.cuda.Stream())
    ratios = {}
    for name, sizes in LAYERS.items():
        ratios[name] = [cold_ratio(gemm, m, *sizes) for m in OTHERS]
        print(f"{name}: {summary(ratios[name])}", flush=True)
    table = pd.DataFrame(ratios, pd.Index(OTHERS, name="m"))
    print(table.to_string(float_format="{:.3f}".format))
    print(f"Against cuBLAS on {torch.cuda.get_device_name()}: {summary(table.to_numpy().flat)}")


if __name__ == "__main__":
    main()
