"""Code that runs inside the user's environment. It needs only the standard library of Python 3.8."""
