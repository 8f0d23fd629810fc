"""Training data: labels, weights, groups, splits and control sampling."""
