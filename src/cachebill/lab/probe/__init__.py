"""Send the calls that put the catalog's claims to the test."""
