"""Speaker verification in which the server never holds a voice or a voice model."""
