import numpy as np
import pytest
import torch

from facespot.networks.build import build_network
from facespot.networks.catalog import ARCHITECTURES, FaceBoxesConfig, SpotConfig, YoloConfig

VARIANTS = [
    SpotConfig(block_counts=(0, 1, 1)),
    FaceBoxesConfig(attention=True, rapid_reduction=16),
    FaceBoxesConfig(fusion=True),
    FaceBoxesConfig(landmarks=True),
    YoloConfig(width_multiplier=0.1, dropped_layers=(4, 5, 21)),
]


@pytest.mark.parametrize("config", [*ARCHITECTURES.values(), *VARIANTS], ids=str)
def test_config_parameter_count_matches_the_network(config):
    assert sum(parameter.numel() for parameter in build_network(config).parameters()) == config.parameters


def test_parameter_counts_match_the_papers(cli):
    [rows] = cli("models", "--json").json_lines
    parameters = {row["name"]: row["parameters"] for row in rows}
    assert parameters["yolo"] == 48_165_822
    assert 4 * parameters["faceboxes"] == pytest.approx(4.07e6, rel=0.02)
    assert 4 * parameters["multitask-faceboxes"] == pytest.approx(5.7e6, rel=0.05)
    assert [row["name"] for row in rows if row["bundled"]] == ["spot", "multitask-faceboxes", "yolo"]


@pytest.mark.parametrize("tiny", [False, True])
def test_yolo_output_is_13_by_13_by_30(tiny):
    network = build_network(YoloConfig(tiny=tiny, width_multiplier=0.05))
    [features] = network.extract_features(torch.zeros(1, 416, 416, 3))
    assert network.heads[0](features).shape == (1, 13, 13, 30)


@pytest.mark.parametrize("anchor_aspect_ratio", [1, 0.8])
def test_faceboxes_anchors_have_the_paper_density(anchor_aspect_ratio):
    boxes = (
        build_network(FaceBoxesConfig(anchor_aspect_ratio=anchor_aspect_ratio))
        .generate_anchors(1024, 1024)
        .boxes.numpy()
    )
    centers = (boxes[:, :2] + boxes[:, 2:]) / 2
    sizes = boxes[:, 2:] - boxes[:, :2]
    assert len(boxes) == 21_824
    assert np.allclose(sizes[:, 0] / sizes[:, 1], anchor_aspect_ratio, atol=1e-4)
    for size in (32, 64, 128, 256, 512):
        columns = np.unique(centers[np.isclose(sizes[:, 1], size, atol=0.01), 0].round(1))
        assert np.allclose(np.diff(columns), size / 4)


@pytest.mark.parametrize("config", VARIANTS, ids=str)
def test_encode_inverts_decode(config):
    anchors = build_network(config).generate_anchors(64, 128)
    raw = torch.randn(anchors.scale.shape, generator=torch.Generator().manual_seed(0))
    _, boxes, landmarks = anchors.decode(raw)
    assert torch.allclose(anchors.encode(boxes, landmarks), anchors.bound_centers(raw)[:, 1:], atol=1e-3)


@pytest.mark.parametrize("config", VARIANTS, ids=str)
def test_stages_compose_to_the_backbone(config):
    network = build_network(config).eval()
    images = torch.randint(256, (1, 128, 128, 3), generator=torch.Generator().manual_seed(0))
    features = images
    for stage in network.get_stages():
        linear = stage.forward_linear(features)
        assert linear.shape[1] == stage.end.width
        assert linear.min() < 0
        features = stage.end.activate(linear)
    features = network.necks[2](features) if config.family == "spot" else features
    assert torch.allclose(features.permute(0, 2, 3, 1), network.extract_features(images)[-1])
