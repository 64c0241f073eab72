"""One SVM a speaker, and the templates that they collapse to."""
