"""Meter traffic as it happens: the SDK hook and the proxy."""
