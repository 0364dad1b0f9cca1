"""Finished results as terminal text, JSON, CSV and HTML."""
