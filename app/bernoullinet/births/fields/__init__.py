"""Parsers of one field of a birth: a date, a time or a coordinate."""
