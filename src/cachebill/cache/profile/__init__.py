"""Where the money went: each call's cost, charged to what its prompt held."""
