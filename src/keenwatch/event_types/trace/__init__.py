"""The trace event type: one segment of the system calls of one process."""
