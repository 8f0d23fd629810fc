"""Readers of astrology programs' exports."""
