"""Choosing versions for a target."""
