"""Install a lock in a venv, a running Python or an image, and run the probe there."""
