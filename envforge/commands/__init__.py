"""One workflow for each command, named after it."""
