"""Fits transposes, permutes and cast-transposes to users' tensors."""
