"""The hook that a trial puts into every Python process of the user's command.

It runs in the user's venv as the package `_envforge_trial.trial`, on Python 3.6 or later. So its imports are
relative, and annotations that old Pythons cannot evaluate are quoted.
"""
