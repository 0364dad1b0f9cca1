"""A local stand-in for providers, which bills by the cache model."""
