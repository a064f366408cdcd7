"""The input tensor layout and the feature map grid that YuNet and SCRFD have in common."""

import numpy as np

from facespot.arrays import FloatArray, ImageArray, IndexArray

STRIDES = (8, 16, 32)


def to_padded_tensor(image: ImageArray) -> FloatArray:
    """Convert `image` (h, w, 3) to float32 (1, 3, H, W), zero-padded to multiples of the largest stride."""
    height, width, _ = image.shape
    tensor = np.empty((1, 3, height + -height % STRIDES[-1], width + -width % STRIDES[-1]), np.float32)
    tensor[..., height:, :] = 0
    tensor[..., width:] = 0
    tensor[0, :, :height, :width] = image.transpose(2, 0, 1)
    return tensor


def compute_cell_positions(cell_indices: IndexArray, column_count: int) -> FloatArray:
    """Return the x y positions (N, 2), in cells, of the row-major `cell_indices` (N,)."""
    return np.stack([cell_indices % column_count, cell_indices // column_count], axis=1).astype(np.float32)
