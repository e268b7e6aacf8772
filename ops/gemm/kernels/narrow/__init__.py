"""Kernels that decode narrow weights in registers: with wgmma, and with mma.sync."""
