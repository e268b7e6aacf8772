"""A kernel followed back to its layouts: facts, findings, and their views."""
