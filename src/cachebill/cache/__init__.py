"""The model of providers' prompt caches, and everything built on it."""
