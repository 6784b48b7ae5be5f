"""Process events of real servers on loopback, against STIDE and an exact allowlist."""
