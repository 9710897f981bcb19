"""Names that SciPy removed, and that have no equal in later releases."""

import sys
from typing import Any

dense = property(lambda matrix: matrix.toarray())


def simps(y: Any, x: Any = None, dx: float = 1, axis: int = -1, even: str = "avg") -> Any:
    """With an even number of samples, a trapezoid covers the interval at one end. `simpson` fits a parabola there."""
    numpy, integrate = sys.modules["numpy"], sys.modules["scipy.integrate"]
    y = numpy.moveaxis(y, axis, -1)
    x = None if x is None else numpy.moveaxis(x, axis if numpy.ndim(x) > 1 else 0, -1)

    def area(rule: Any, part: slice) -> Any:
        return rule(y[..., part], x=None if x is None else x[..., part], dx=dx)

    if y.shape[-1] % 2:
        return area(integrate.simpson, slice(None))
    first = area(integrate.simpson, slice(-1)) + area(integrate.trapezoid, slice(-2, None))
    last = area(integrate.simpson, slice(1, None)) + area(integrate.trapezoid, slice(2))
    return {"first": first, "last": last, "avg": (first + last) / 2}[even]


def add_arpack(linalg: Any) -> None:
    """No import hook is asked for it, since `eigen` is no longer a package."""
    sys.modules["scipy.sparse.linalg.eigen.arpack"] = linalg
