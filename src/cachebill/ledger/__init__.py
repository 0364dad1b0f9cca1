"""Keep calls and answer grouped queries."""
