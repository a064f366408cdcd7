"""Initial weights for training from scratch."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from facespot.datasets.annotations import LabeledImage
from facespot.datasets.split import subsample_evenly
from facespot.errors import DataError
from facespot.networks.build import build_network
from facespot.networks.catalog import YoloConfig
from facespot.training.data.batches import BatchSampler
from facespot.training.recipe import Recipe
from facespot.training.tasks.yolo import cluster_anchors
from facespot.training.weights import Weights

_CLUSTERING_IMAGE_COUNT = 2000
_CLUSTERING_SAMPLE_COUNT = 2000


def create_random_weights(recipe: Recipe, images: Sequence[LabeledImage]) -> Weights:
    """Build the network of `recipe`, initialized from its seed.

    Args:
        recipe: A resolved recipe.
        images: The training images. YOLO's anchors are clustered from their augmented boxes.
    """
    config = recipe.model_config
    if isinstance(config, YoloConfig) and not config.anchors:
        config = replace(config, anchors=cluster_anchors(_sample_box_sizes(recipe, images)))
    with torch.random.fork_rng([]):
        torch.manual_seed(recipe.seed)
        network = build_network(config)
        for module in network.modules():
            if recipe.xavier_init and isinstance(module, nn.Conv2d | nn.Linear):
                nn.init.xavier_normal_(module.weight)
                if module.bias is not None:
                    nn.init.zeros_(module.bias)
    return Weights(network)


def _sample_box_sizes(recipe: Recipe, images: Sequence[LabeledImage]) -> Tensor:
    with_faces = subsample_evenly([image for image in images if not image.ignored.all()], _CLUSTERING_IMAGE_COUNT)
    boxes = BatchSampler(
        with_faces, replace(recipe, batch_size=_CLUSTERING_SAMPLE_COUNT), torch.device("cpu")
    ).get_boxes(0)
    if not len(boxes):
        raise DataError(f"there is no face large enough to train on (min_face={recipe.augmentation.min_face_size})")
    return boxes[:, 2:] - boxes[:, :2]
