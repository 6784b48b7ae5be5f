"""Host pairs: a source, a destination and a service over time."""
