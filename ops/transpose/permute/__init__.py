"""Any permutation: its simplest form, its tiles, and the two variants that serve all of them."""
