"""Takes any operation from its arguments to its launch, and repeats that quickly."""
