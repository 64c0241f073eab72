"""Fixed-length speaker vectors: transforms, i-vectors and PLDA."""
