"""Traces a `score_mod` or a `mask_mod` into a region."""
