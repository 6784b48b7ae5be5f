"""Material for the demo, tests and benchmarks: recorded traces, and simulated flows."""
