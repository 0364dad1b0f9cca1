"""`cachebill run`: meter a program and its children without a change to their code."""
