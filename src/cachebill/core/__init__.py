"""The nouns that every other package speaks. No I/O."""
