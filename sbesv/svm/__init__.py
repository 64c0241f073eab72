"""One SVM a speaker, and the templates that they collapse to."""

DEFAULT_COST = 10.0
