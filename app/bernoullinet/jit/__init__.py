"""The Numba wrapper, its cache, and the thread pool."""
