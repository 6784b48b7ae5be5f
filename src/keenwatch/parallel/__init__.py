"""Threads, and the scheduling of partitions on a cluster."""
