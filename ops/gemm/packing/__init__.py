"""Narrow weights as tensors: their values, and their packing."""
