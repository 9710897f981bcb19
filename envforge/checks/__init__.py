"""What pip would install from some requirements, and what is wrong with it."""
