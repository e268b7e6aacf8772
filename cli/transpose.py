"""The flags and columns of `tileprof transpose`."""

from ..ops.transpose.request import TransposeRequest
from ..reports.rows import Columns
from .operation import Operation
from .values import Flag, dtypes, integers

TRANSPOSE = Operation(
    name="transpose",
    help="Build, check and time a matrix transpose beside a plain copy.",
    problem_flags=[
        Flag("m", integers(), "N", "Rows of the row-major input. [1024]"),
        Flag("n", integers(), "N", "Columns of the input. [1024]"),
        Flag("dtype", dtypes, "TYPE", "Any type of 1, 2, 4 or 8 bytes, such as u8 or f16. [f32]"),
        Flag("batch_count", integers(), "N", "Independent matrices in one launch. [1]"),
    ],
    kernel_flags=[
        Flag("cta_m", integers(most=65536), "N", "Block tile along m."),
        Flag("cta_n", integers(most=65536), "N", "Block tile along n."),
        Flag("threads", integers(most=65536), "N", "Threads in a block."),
    ],
    report_flags=[],
    columns=Columns(
        ("m", "n", "dtype", "batch_count", "cta_m", "cta_n", "threads", "load_bytes", "store_bytes")
    ),
    legend="Kernel: tile, threads, bytes per load/store. GB/s counts 10^9 bytes, read or written.",
    make_request=TransposeRequest.from_flags,
    suites={},
)
