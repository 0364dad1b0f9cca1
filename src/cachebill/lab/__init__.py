"""Re-measure providers: probe, claims and emulator."""
