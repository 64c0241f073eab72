"""Measures of leakage, linkability and reversibility."""
