"""The GEMM kernels. Importing a module here imports the DSL."""
