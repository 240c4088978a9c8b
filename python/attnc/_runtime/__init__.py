"""Compiles, opens and calls bundles, as torch expects of an op."""
