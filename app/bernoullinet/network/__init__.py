"""The network's formulas, fused kernels and trainer. Does no file or network I/O."""
