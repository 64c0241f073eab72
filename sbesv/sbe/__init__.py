"""Secure Binary Embeddings: keys, hashing and Hamming distance."""
