"""tileprof: build, verify and time GEMM and transpose kernels written in the CuTe DSL."""

__version__ = "0.1.0"
