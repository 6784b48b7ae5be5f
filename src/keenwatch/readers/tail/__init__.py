"""Tailing of logs that grow and rotate. Each line is read exactly once, across restarts."""
