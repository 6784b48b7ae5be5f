"""The detector: training, scoring and calibration for any event type."""
