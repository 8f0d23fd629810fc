"""The mapping from a table's columns to the fields of a birth."""
