"""Providers' API dialects. Nothing above this package names a provider's field."""
