"""The family for narrow weights, which it decodes in registers."""
