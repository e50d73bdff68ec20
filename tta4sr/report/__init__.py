"""Metrics, intervals, the verdict and the report."""
