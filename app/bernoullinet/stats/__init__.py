"""Metrics, confidence intervals, and the ridge logistic solver."""
