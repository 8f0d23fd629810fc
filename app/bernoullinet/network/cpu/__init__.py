"""The fused CPU kernels and their memory layout."""
