"""Draws the manual's pictures, from the results files beside them.

    python tools/make_pictures.py [--measure]

`--measure` first makes those files again, and the timeline. It needs a Hopper GPU.
"""

import shlex
import sys
import tempfile
from pathlib import Path

from tileprof.cli.main import execute

FOLDER = Path(__file__).parent.parent / "docs" / "pictures"
TILE = "--schedule=pingpong --cta_m=128 --cta_n=128 --cta_k=64 --swap_ab=false"
MEASURED = {
    "core": "gemm --suite=core",
    "ladder": "transpose --m=2048 --n=4096 --variant=all",
}
TRACED = f"gemm --m=2048 --n=4096 --k=1024 {TILE}"
LAYOUTS = {
    "plain": '"(8,32):(32,1)" --dtype=tf32 --access=ldmatrix',
    "swizzled": '"(8,32):(32,1)" --dtype=tf32 --access=ldmatrix --swizzle=3,2,3',
}


def run(line: str, *more: str) -> None:
    if code := execute([*shlex.split(line), *more]):
        sys.exit(code)


def measure() -> None:
    for name, line in MEASURED.items():
        run(line, f"--output={FOLDER / name}.csv")
    with tempfile.TemporaryDirectory() as folder:
        run(TRACED, f"--timeline={folder}/timeline.json")
        (FOLDER / "timeline.png").write_bytes(Path(folder, "timeline.png").read_bytes())


def main() -> None:
    if "--measure" in sys.argv:
        measure()
    for name in MEASURED:
        run("plot", f"{FOLDER / name}.csv", f"--output={FOLDER / name}.png")
    for name, layout in LAYOUTS.items():
        run(f"layout {layout}", f"--output={FOLDER / name}.png")


if __name__ == "__main__":
    main()
