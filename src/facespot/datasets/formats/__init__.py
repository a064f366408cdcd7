"""One reader module for each label format."""
