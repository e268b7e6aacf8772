"""The transpose kernels. Importing a module here imports the DSL."""
