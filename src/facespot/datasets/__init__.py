"""Labelled datasets: one reader for each format, all returning `LabeledImage` records."""
