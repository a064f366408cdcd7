"""The robustness report: recall under conditions that the box benchmarks do not isolate."""
