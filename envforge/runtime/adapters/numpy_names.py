"""Names that NumPy removed, and that have no equal in later releases."""

NINF = float("-inf")
