"""What a wheel's compiled libraries need."""
