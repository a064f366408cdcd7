"""The losses: one task per family, and hints training."""
