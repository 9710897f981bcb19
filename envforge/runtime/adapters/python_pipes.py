"""The part of the pipes module that programs use."""

import shlex

quote = shlex.quote
