"""Models that learn from arrays."""
