"""From a log to its likely causes."""
