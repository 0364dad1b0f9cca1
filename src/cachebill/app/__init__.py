"""The use cases, each written once."""
