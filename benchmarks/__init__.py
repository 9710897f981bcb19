"""`make bench`. docs/internals/speed.md has the method and the figures."""
