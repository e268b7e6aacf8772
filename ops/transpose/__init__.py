"""B = A transposed, bit for bit."""
