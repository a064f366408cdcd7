"""The experiments of the two papers and the `models` recipe. Needs the `train` and `eval` extras."""
