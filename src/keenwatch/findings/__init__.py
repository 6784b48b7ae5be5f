"""Aggregation of alerts into findings, and their output."""
