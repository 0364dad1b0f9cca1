"""Log files in, calls out."""
