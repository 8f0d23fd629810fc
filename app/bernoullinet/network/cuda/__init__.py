"""The GPU engines and kernels. Every module here except `plan` imports CuPy."""
