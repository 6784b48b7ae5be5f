"""Metrics, plots and reports for labelled items."""
