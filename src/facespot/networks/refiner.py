"""The spot family's second stage, which predicts a face's score, box and landmarks again from an RoI crop."""

import torch
from torch import Tensor, nn

from facespot.networks.anchors import Anchors, Predictions
from facespot.networks.blocks import ConvRelu, PatchStem, build_stage
from facespot.networks.catalog import PATCH_SIZE, REFINER_WIDTHS, ROI_SIZE, VECTOR_SIZE

ROI_SCALE = 1.7  # the RoI's edge length divided by the face size, sqrt(w h)
ROI_ANCHOR = Anchors.from_boxes(
    torch.zeros(1, 2), torch.full((1, 2), 1 / ROI_SCALE), torch.full((1, 2), 1 / 8), 0.25, torch.ones(1, 2) / 4
)

# Inference refines the MAX_FACE_COUNT highest-scoring faces over MIN_FACE_SIZE pixels, and interpolates each
# prediction vector towards the refiner's by BLEND_RATIO.
MIN_FACE_SIZE = 20
MAX_FACE_COUNT = 8
BLEND_RATIO = 0.7
MAX_LOGIT_INCREASE = 0.7  # bounds how far under the threshold the first stage must propose boxes


class Refiner(nn.Module):
    """Maps RoI crops (K, 64, 64, 3) to raw vectors (K, 15), which `ROI_ANCHOR` decodes relative to the RoI."""

    anchor_scale: Tensor
    anchor_offset: Tensor

    def __init__(self) -> None:
        super().__init__()
        stem, fine, coarse, last = REFINER_WIDTHS
        self.stem: nn.Module = PatchStem(stem)
        self.stages = nn.Sequential(build_stage(stem, fine, 1), build_stage(fine, coarse, 1))
        self.global_conv = ConvRelu(coarse, last, ROI_SIZE // PATCH_SIZE // 4)
        self.head = nn.Linear(last, VECTOR_SIZE)
        nn.init.normal_(self.head.weight, std=0.01)
        nn.init.zeros_(self.head.bias)
        # Buffers move with the network, so that a step copies nothing from the host.
        self.register_buffer("anchor_scale", ROI_ANCHOR.scale, persistent=False)
        self.register_buffer("anchor_offset", ROI_ANCHOR.offset, persistent=False)

    def extract_features(self, images: Tensor) -> list[Tensor]:
        """Return the one feature map (K, 1, 1, C) that the head reads."""
        return [self.global_conv(self.stages(self.stem(images))).permute(0, 2, 3, 1)]

    def forward(self, images: Tensor) -> Tensor:
        raw: Tensor = self.head(self.extract_features(images)[0].flatten(1))
        return raw

    def refine_boxes(self, images: Tensor, batch_index: Tensor, boxes: Tensor) -> Predictions:
        """Run the refiner on the RoI around each box.

        Args:
            images: (N, H, W, 3), with values in [0, 255].
            batch_index: (K,), the image of each box.
            boxes: (K, 4), xyxy in pixels.

        Returns:
            K predictions in image pixels.
        """
        raw = self(crop_rois(images, batch_index, boxes)).float()
        logits, relative_boxes, landmarks = Anchors(self.anchor_scale, self.anchor_offset).decode(raw)
        center, roi_size = _compute_rois(boxes)
        return Predictions(
            logits, relative_boxes * roi_size + center.tile(2), landmarks * roi_size[:, None] + center[:, None]
        )


def get_sample_offsets(device: torch.device | None = None) -> Tensor:
    """Return the offsets (64,) of an RoI's sample points from its center, in RoI sizes."""
    return (torch.arange(ROI_SIZE, device=device) + 0.5) / ROI_SIZE - 0.5


def crop_rois(images: Tensor, batch_index: Tensor, boxes: Tensor) -> Tensor:
    """Sample the RoI around each box with nearest-neighbor interpolation and edge replication.

    Args:
        images: (N, H, W, 3).
        batch_index: (K,), the image of each box.
        boxes: (K, 4), xyxy in pixels.

    Returns:
        (K, 64, 64, 3), in the dtype of `images`.
    """
    _, height, width, _ = images.shape
    center, roi_size = _compute_rois(boxes)
    positions = (center[:, :, None] + roi_size[:, None] * get_sample_offsets(roi_size.device)).long()
    x = positions[:, 0].clamp(0, width - 1)
    y = positions[:, 1].clamp(0, height - 1)
    index = ((batch_index[:, None] * height + y) * width)[:, :, None] + x[:, None]
    return images.reshape(-1, 3).index_select(0, index.flatten()).view(*index.shape, 3)


def _compute_rois(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the RoIs' centers (K, 2) and edge lengths (K, 1)."""
    width, height = (boxes[:, 2:] - boxes[:, :2]).chunk(2, 1)
    return (boxes[:, :2] + boxes[:, 2:]) / 2, ROI_SCALE * (width * height).sqrt()
