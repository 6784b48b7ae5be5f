"""Detection quality of keenwatch with default settings, compared with baseline detectors."""
