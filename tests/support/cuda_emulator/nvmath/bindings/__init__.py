"""Emulates nvmath's low-level bindings."""
