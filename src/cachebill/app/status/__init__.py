"""The status line. Only `full_read` may import more than the standard library."""
