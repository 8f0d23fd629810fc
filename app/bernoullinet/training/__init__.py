"""Trains networks on a dataset and computes their held-out metrics."""
