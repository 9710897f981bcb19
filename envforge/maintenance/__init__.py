"""Tools that keep compat/ and the docs' picture up to date."""
