"""Trains a hazard model on a cohort by case-base sampling (Hanley and Miettinen, 2009). See docs/forecasts.md."""
