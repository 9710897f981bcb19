"""Each file format's reader, writer and editor."""
