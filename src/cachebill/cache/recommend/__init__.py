"""What to change, by the money that it saves."""
