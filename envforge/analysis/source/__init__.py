"""The names that one release's Python source uses, and those that another provides."""
