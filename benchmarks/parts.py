"""The commands that measure the manual's figures. Each part has one file of rows."""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ROWS = ROOT / "benchmarks" / "rows"
PICTURES = ROOT / "docs" / "pictures"

_LIST = "tileprof gemm --problems=benchmarks/problems"
_CUBE = "tileprof gemm --m=4096 --n=4096 --k=4096 --A=bf16 --cta_m=128 --cta_n=256 --cta_k=64"
PARTS = {
    "dense": ["tileprof gemm --suite=core --peers=cutlass,cublaslt,quack,deepgemm"],
    "other_layers": [f"{_LIST}/other_layers.csv"],
    "awkward": [f"{_LIST}/awkward.csv"],
    "fused": [f"{_LIST}/fused.csv --A=bf16 --peers=cublaslt,triton"],
    "scaled": [
        f"{_LIST}/scaled.csv --m=16,128,4096 --A=e4m3 --D=bf16 --scales=tensor,row,block "
        "--peers=cublaslt,deepgemm"
    ],
    "experts": ["tileprof gemm --suite=moe --peers=quack,deepgemm"],
    "narrow": [f"{_LIST}/narrow.csv --m=1,16,128,2048 --B=s4,mxfp4 --use_pdl --peers=quack"],
    "gradients": [f"{_LIST}/gradients.csv --peers=quack"],
    "models": ["python benchmarks/whole_models.py"],
    "training": ["python benchmarks/whole_models.py --training"],
    "ladder": ["tileprof transpose --m=2048 --n=4096 --dtype=f32 --variant=all"],
    "transposes": [
        "tileprof transpose --m=8192,16384 --n=m --dtype=f32,f16,u8",
        "tileprof transpose --m=8191 --n=8193 --dtype=f32,f16,u8",
    ],
    "permutes": ["python benchmarks/permutes.py"],
    "method": [_CUBE, f"{_CUBE} --dist=uniform --profiling-iterations=100"],
}


def rows_file(part: str) -> Path:
    return ROWS / f"{part}.csv"


def pages() -> list[Path]:
    return [ROOT / "README.md", *sorted(ROOT.glob("docs/*/*.md"))]
