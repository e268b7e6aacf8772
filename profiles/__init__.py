"""How any operation is built, verified, timed, swept and tuned."""
