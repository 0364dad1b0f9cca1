"""Write recommended settings into a coding agent's own configuration."""
