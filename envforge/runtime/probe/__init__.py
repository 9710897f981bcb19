"""The probe's source. It runs only as the one file that `envforge.install.probe` joins it into.

So each module keeps to Python 3.8 and its standard library, imports names from its neighbours and never the modules
themselves, and defines no name that another defines.
"""

from envforge.runtime.probe.imports import FIRST_USE

__all__ = ["FIRST_USE"]
