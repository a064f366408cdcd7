"""The anonymisation benchmark, for the output of any tool."""
