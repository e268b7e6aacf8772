"""Draws the manual's pictures of layouts. It needs no GPU.

python tools/make_pictures.py
"""

import shlex
import sys
from pathlib import Path

from tileprof.cli.main import execute

PICTURES = Path(__file__).parent.parent / "docs" / "pictures"
LAYOUTS = {
    "plain": '"(8,32):(32,1)" --dtype=tf32 --access=ldmatrix',
    "swizzled": '"(8,32):(32,1)" --dtype=tf32 --access=ldmatrix --swizzle=3,2,3',
}


def main() -> None:
    for name, layout in LAYOUTS.items():
        if code := execute(["layout", *shlex.split(layout), f"--output={PICTURES / name}.png"]):
            sys.exit(code)


if __name__ == "__main__":
    main()
