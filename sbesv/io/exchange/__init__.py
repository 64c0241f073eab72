"""Import and export of features and vectors in other toolkits' formats."""
