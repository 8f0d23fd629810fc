"""Studies: a permutation test of one group of births, with clock times permuted within strata."""
