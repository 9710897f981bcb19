"""Follow the imports of named packages and of the user's code through the chosen wheels. Nothing is run."""
