"""The linear algebra that `torch.linalg` replaced, with the old order of arguments and the old results."""

from __future__ import annotations

from collections import namedtuple
from typing import Any

import torch

Eigen = namedtuple("Eigen", ["eigenvalues", "eigenvectors"])
Solution = namedtuple("Solution", ["solution", "LU"])
LeastSquares = namedtuple("LeastSquares", ["solution", "QR"])


def symeig(input: Any, eigenvectors: bool = False, upper: bool = True) -> Eigen:
    triangle = "U" if upper else "L"
    if eigenvectors:
        return Eigen(*torch.linalg.eigh(input, triangle))
    return Eigen(torch.linalg.eigvalsh(input, triangle), input.new_empty(0))


def eig(input: Any, eigenvectors: bool = False) -> Eigen:
    """Of a real matrix, each value is a pair, and two conjugate vectors are their real and imaginary parts."""
    values, vectors = torch.linalg.eig(input) if eigenvectors else (torch.linalg.eigvals(input), input.new_empty(0))
    if input.is_complex():
        return Eigen(values, vectors)
    if eigenvectors:
        vectors = torch.where(values.imag < 0, -vectors.imag, vectors.real)
    return Eigen(torch.view_as_real(values), vectors)


def solve(input: Any, A: Any) -> Solution:
    # Broadcast first, or torch.linalg may take the matrix `input` for a batch of vectors.
    batch = torch.broadcast_shapes(input.shape[:-2], A.shape[:-2])
    input, A = input.expand(*batch, -1, -1), A.expand(*batch, -1, -1)
    return Solution(torch.linalg.solve(A, input), torch.linalg.lu_factor(A.detach())[0])


def lstsq(input: Any, A: Any) -> LeastSquares:
    """With more rows than columns, the solution's further rows are the residuals, as LAPACK leaves them."""
    (rows, columns), targets = A.shape, input.reshape(len(input), -1)
    if rows >= columns:
        factors, scales = torch.geqrf(A)
        rotated = torch.ormqr(factors, scales, targets, transpose=True)
        solution = torch.linalg.solve_triangular(factors[:columns], rotated[:columns], upper=True)
        return LeastSquares(torch.cat([solution, rotated[columns:]]), factors)
    factors, scales = torch.geqrf(A.mH)
    rotated = torch.linalg.solve_triangular(factors[:rows].mH, targets, upper=False)
    padded = torch.nn.functional.pad(rotated, (0, 0, 0, columns - rows))
    return LeastSquares(torch.ormqr(factors, scales, padded), factors.mH)


def matrix_rank(input: Any, tol: float | None = None, symmetric: bool = False) -> Any:
    if isinstance(tol, bool):  # the overload without `tol`
        tol, symmetric = None, tol
    if symmetric:  # the upper triangle was read, and torch.linalg reads the lower
        input = input.mH
    return torch.linalg.matrix_rank(input, atol=tol, rtol=None if tol is None else 0.0, hermitian=symmetric)


def qr(input: Any, some: bool = True, *, out: Any = None) -> Any:
    return torch.linalg.qr(input, "reduced" if some else "complete", out=out)


def cholesky(input: Any, upper: bool = False, *, out: Any = None) -> Any:
    return torch.linalg.cholesky(input, upper=upper, out=out)
