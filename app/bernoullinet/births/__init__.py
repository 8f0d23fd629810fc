"""Parses dates, times and places into Julian days and coordinates."""
