"""Construction of a network from its model config."""

from facespot.networks.catalog import ConvNextConfig, FaceBoxesConfig, ModelConfig, SpotConfig
from facespot.networks.convnext import ConvNextDetector
from facespot.networks.faceboxes import FaceBoxes
from facespot.networks.network import Network
from facespot.networks.spot import Spot
from facespot.networks.yolo import Yolo


def build_network(config: ModelConfig) -> Network:
    """Build the network of `config`'s family, with random weights."""
    if isinstance(config, SpotConfig):
        return Spot(config)
    if isinstance(config, ConvNextConfig):
        return ConvNextDetector(config)
    return FaceBoxes(config) if isinstance(config, FaceBoxesConfig) else Yolo(config)
