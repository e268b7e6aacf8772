"""Narrow weights: a B of 4 or 8 bits beside a 16-bit A."""
