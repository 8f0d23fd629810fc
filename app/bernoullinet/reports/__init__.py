"""The typed schemas of reports, and their text and HTML renderers."""
