"""Training data: mosaics, color augmentation, rendering, batches and hard negative mining."""
