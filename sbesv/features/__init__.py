"""Front ends and their transforms."""
