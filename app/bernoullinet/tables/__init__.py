"""Reads files and in-memory data into a `Table`, and writes tables back out."""
