"""Turns operands that TMA cannot take as they lie into ones that it can."""
