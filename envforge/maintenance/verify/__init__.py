"""Test the matrix by installing and training."""
