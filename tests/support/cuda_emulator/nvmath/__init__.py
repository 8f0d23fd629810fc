"""Emulates nvmath, the package that binds cuBLAS."""
