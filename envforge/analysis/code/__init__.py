"""The names, keywords and imports that the user's notebooks and scripts use."""
