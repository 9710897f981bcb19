"""Adapters: each gives back one thing that a release removed or changed. compat/adapters/ says which module does what.

`hook` applies them. A module beside it is imported only when one of its adapters is first needed.
"""
