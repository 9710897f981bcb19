"""Code that runs inside the user's environment, where envforge may not be installed.

The probe and the notebook cell carry these files unchanged, under another package name. So they need only the standard
library of Python 3.8, and import each other relatively. envforge itself uses `hardware` and `pins` too.
"""
