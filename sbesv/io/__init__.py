"""Files: audio, data directories, archives and trial lists."""
