"""Writing MLIR from Python."""
