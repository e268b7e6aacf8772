"""The cast-transpose of fp8 training: one read of a matrix, and two outputs with their scales."""
