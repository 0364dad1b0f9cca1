"""Gemini, also on Vertex."""
