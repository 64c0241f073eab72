"""Enrolling and verifying for real: the public bundle, and what a client makes from it."""
