"""Process events: a program, an operation and its object."""
