"""Forecasts: the probability of an event in each period of a date range, from a trained model of events."""
