"""The ledger in a local SQLite file."""
