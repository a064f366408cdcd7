"""Reading, resizing and writing images. This package knows nothing of faces."""
