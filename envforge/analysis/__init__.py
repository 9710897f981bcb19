"""What Python source and binaries reveal. Nothing that is analysed is run."""
