"""Consistency checks between a table's births and its other columns."""
