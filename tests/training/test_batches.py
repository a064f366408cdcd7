from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from facespot.datasets.annotations import LabeledImage
from facespot.errors import DataError
from facespot.training.data import distortions, render
from facespot.training.data.batches import BatchSampler
from facespot.training.data.directories import split_dataset
from facespot.training.data.labels import SoftLabeledImage
from facespot.training.data.regions import WindowDistribution
from facespot.training.data.store import ImageStore, compute_level_bytes
from facespot.training.recipes import create_recipe, override_recipe, resolve_recipe

CPU = torch.device("cpu")
NO_FACES = (0, 0, 0)


def create_sampler(images, **settings):
    settings = {"steps": 1, "batch_size": 16, "distortion": 0, "faded": 0, "oversized": 0} | settings
    return BatchSampler(images, resolve_recipe(create_recipe("quick", "spot", **settings)), CPU)


def write_image(directory, name, pixels, boxes=(), **labels):
    path = directory / name.replace("/", "-")
    Image.fromarray(pixels).save(path)
    return LabeledImage.from_boxes(name, path, boxes, **labels)


@pytest.fixture(scope="module")
def two_directories(tmp_path_factory):
    """Nine images with one face in `one`, and one image with two identical faces in `two`."""
    directory = tmp_path_factory.mktemp("directories")
    pixels = np.zeros((64, 64, 3), np.uint8)
    images = [write_image(directory, f"one/{index}.png", pixels, [[12, 12, 52, 52]]) for index in range(9)]
    return [*images, write_image(directory, "two/0.png", pixels, [[12, 12, 52, 52]] * 2)]


@pytest.mark.parametrize(
    "settings", [{"rolled": 0.5}, {"any_angle_count": 23}, {"natural_scale_probability": 1, "max_zoom": 2}]
)
def test_labels_follow_the_pixels(tmp_path, settings):
    pixels = np.zeros((400, 600, 3), np.uint8)
    points = np.array([[280, 180], [320, 180], [300, 200], [285, 225], [315, 225]])
    for x, y in points:
        pixels[y - 6 : y + 6, x - 6 : x + 6] = 255
    image = write_image(tmp_path, "a.png", pixels, [[260, 150, 340, 250]], landmarks=points)
    batch = create_sampler([image], batch_size=24, min_landmark_face=30, **settings).get_batch(0)
    labels = batch.labels.select(batch.labels.has_landmarks.nonzero()[:, 0])
    angles = []
    for sample, box, landmarks in zip(batch.images[labels.batch_index], labels.boxes, labels.landmarks, strict=True):
        if ((landmarks > box[:2] + 1) & (landmarks < box[2:] - 1)).all():
            x, y = landmarks.long().T
            assert sample[y, x].min() > 120
            eyes = landmarks[1] - landmarks[0]
            down = landmarks[3] - landmarks[0]
            assert eyes[0] * down[1] - eyes[1] * down[0] > 0, "mirroring must swap left and right"
            angles.append(abs(float(torch.atan2(eyes[1], eyes[0]).rad2deg())))
    assert len(angles) > 10
    assert (np.median(angles) > 60) == ("any_angle_count" in settings)


def test_bilinear_sampling_matches_grid_sample():
    generator = torch.Generator().manual_seed(0)
    image = torch.randint(256, (20, 30, 3), generator=generator, dtype=torch.uint8)
    parameters = {name: np.zeros((1, width)) for name, width in render._PARAMETER_WIDTHS.items()}
    parameters = torch.from_numpy(render.pack_parameters(parameters | {"source_size": np.array([[30, 20]])}))
    pixels = torch.cat([torch.zeros(7).byte(), image.flatten(), torch.zeros(96).byte()])
    grid = 2.4 * torch.rand(1, 16, 16, 2, generator=generator) - 1.2
    points = ((grid + 1) / 2 * torch.tensor([30, 20])).permute(3, 0, 1, 2).contiguous()
    values = render._sample_bilinear(points, render._Blocks(pixels, None, torch.tensor([7]), parameters, 16))
    source = image.permute(2, 0, 1)[None].float()
    expected = torch.nn.functional.grid_sample(source, grid, padding_mode="border", align_corners=False)
    assert torch.allclose(values.transpose(0, 1), expected, atol=0.01)


def test_dense_gpu_rendering_equals_sparse_cpu_rendering(images, monkeypatch):
    sampler = create_sampler(images, side=96, distortion=10, faded=0.3)
    expected = sampler.get_batch(0).images
    render_samples = render.render_samples
    monkeypatch.setattr(render, "render_samples", lambda *arguments: render_samples(*arguments[:-1], True))
    difference = (sampler.get_batch(0).images.float() - expected).abs()
    assert expected.float().std() > 20
    assert (difference > 1).float().mean() < 1e-4


@pytest.mark.parametrize("name", distortions._DISTORTIONS)
def test_each_distortion_changes_the_pixels_but_not_the_labels(images, monkeypatch, name):
    sampler = create_sampler(images[4:6], side=128, distortion=1, single_image_probability=1, rolled=1, grey=0)
    disabled = dict.fromkeys(distortions._DISTORTIONS, (0, 0))
    monkeypatch.setattr(distortions, "_DISTORTIONS", disabled)
    plain = sampler.get_batch(0)
    monkeypatch.setattr(distortions, "_DISTORTIONS", disabled | {name: (1, 0)})
    distorted = sampler.get_batch(0)
    assert torch.equal(plain.label_rows, distorted.label_rows)
    assert (plain.images.float() - distorted.images).abs().mean() > 0.5
    if name == "dither":
        assert all(len(sample.unique()) <= 6 for sample in distorted.images)
    if name == "dark":
        assert distorted.images.float().mean() < 0.5 * plain.images.float().mean()
    if name == "blur":
        plain_edges, blurred_edges = (batch.images.float().diff(dim=1).square().mean() for batch in (plain, distorted))
        assert blurred_edges < 0.8 * plain_edges


def test_low_contrast_probability_reduces_contrast(images):
    samplers = (create_sampler(images, side=64, single_image_probability=1, faded=faded) for faded in (0, 1))
    plain, faded = (sampler.get_batch(0).images.float().flatten(1).std(1) for sampler in samplers)
    assert (faded / plain).median() < 0.75


def test_hard_negatives_become_subjects_but_not_labels(images):
    sampler = create_sampler(images, side=64, face_crop_probabilities=NO_FACES, hard_negative_probability=1)
    assert len(sampler.get_boxes(0)) > 0
    sampler.set_hard_negatives(np.array([[7, 0.5, 50, 50, 150, 150]]))
    assert len(sampler.get_boxes(0)) == 0


def test_batch_depends_only_on_the_seed_and_step(images, recipe):
    recipe = override_recipe(recipe, distortion=3)
    sampler = BatchSampler(images, recipe, CPU)
    batches = [sampler.get_batch(step) for step in range(30)]
    for step in (29, 9, 0):
        assert all(map(torch.equal, batches[step], BatchSampler(images, recipe, CPU).get_batch(step)))
        assert all(map(torch.equal, batches[step], sampler.get_batch(step)))
    assert not torch.equal(batches[9].images, BatchSampler(images, replace(recipe, seed=1), CPU).get_batch(9).images)


@pytest.mark.parametrize(("max_count", "byte_fraction"), [(3, 1), (12, 0.4), (12, 0), (12, 1)])
def test_store_keeps_each_window_intact_within_its_limits(tmp_path, monkeypatch, max_count, byte_fraction):
    sizes = np.random.default_rng(0).integers(1, 40, (12, 2))
    images = [
        write_image(tmp_path, f"{index}.png", np.full((height, width, 3), index, np.uint8))
        for index, (width, height) in enumerate(sizes)
    ]
    byte_counts = compute_level_bytes(sizes).sum(axis=1)
    max_bytes = int(byte_fraction * byte_counts.sum())
    store = ImageStore(images, sizes, CPU, max_count, max_bytes)
    assert 1 <= store.window_size <= max_count
    assert (store.window_size == 12) == (max_count == 12 and byte_fraction == 1)
    assert len(store.pixels) <= max(max_bytes, byte_counts.max()) + byte_counts.max() + 200
    for step in range(40):
        window = store.get_window(step, 1)
        indices = np.array(window) % 12
        for index, address in zip(indices, store.load_images(indices, window)[:, 0], strict=True):
            assert (store.pixels[address : address + byte_counts[index]] == index).all()
    monkeypatch.setattr("facespot.training.data.store._decode_pyramid", None)
    store.load_images(indices, window)  # a resident image is not decoded again


def test_store_replaces_large_images_more_slowly():
    def get_start(width, height):
        return (
            ImageStore([None] * 20, np.tile([width, height], (20, 1)), torch.device("meta"), 8, 2**40)
            .get_window(30, 4)
            .start
        )

    assert (get_start(800, 600), get_start(4000, 3000)) == (120, 10)


def test_window_distribution_samples_by_weight_across_the_end_of_the_sequence():
    distribution = WindowDistribution(np.array([2, 0, 1, 2]), np.array([1.0, 0, 9, 3, 0]))
    rng = np.random.default_rng(0)
    frequencies = np.bincount(distribution.sample_items(range(7, 10), 4000, rng), minlength=5) / 4000
    assert frequencies == pytest.approx([0.25, 0, 0, 0.75, 0], abs=0.03)
    assert len(distribution.sample_items(range(1, 2), 10, rng)) == 0


@pytest.mark.parametrize(
    ("settings", "progress", "expected_fraction"),
    [
        ({"directory_weights": {"two": 9.0}}, 0, 0.5),
        ({"directory_fractions": {"one": 0.1, "two": 0.3, "missing": 0.6}}, 0, 0.75),
        ({"directory_fractions": {"two": 0.9}}, 0, 0.5),
        ({"final_phase_start": 0.8, "final_overrides": {"directory_fractions": {"one": 0}}}, 0.7, 0.1),
        ({"final_phase_start": 0.8, "final_overrides": {"directory_fractions": {"one": 0}}}, 0.9, 1),
    ],
)
def test_directory_settings_set_the_sampling_frequency(two_directories, settings, progress, expected_fraction):
    layout = {"side": 32, "batch_size": 400, "single_image_probability": 1, "face_crop_probabilities": NO_FACES}
    sampler = create_sampler(two_directories, background_weights={"two": 0.25}, **layout | settings)
    is_from_two = sampler.get_batch(0, progress).background_weights == 0.25
    assert float(is_from_two.float().mean()) == pytest.approx(expected_fraction, abs=0.07)


def test_directory_weight_holds_in_a_sliding_window(two_directories):
    layout = {"side": 32, "single_image_probability": 1, "face_crop_probabilities": NO_FACES, "pool": 2}
    sampler = create_sampler(two_directories, directory_weights={"two": 5.0}, background_weights={"two": 0.0}, **layout)
    weights = torch.stack([sampler.get_batch(step).background_weights for step in range(28)])
    assert 1 - float(weights.mean()) == pytest.approx(5 / 14, abs=0.12)


def test_recipe_that_excludes_every_image_is_rejected(two_directories):
    with pytest.raises(DataError, match="sampling weight of 0"):
        create_sampler(two_directories, directory_fractions={"one": 0, "two": 0})


def test_soft_labels_reach_the_batch_and_zero_confidence_is_background(two_directories):
    image = SoftLabeledImage.from_image(two_directories[-1], confidences=np.array([0.4, 0]))
    labels = create_sampler([image], side=64, single_image_probability=1).get_batch(0).labels
    assert labels.batch_index.unique().tolist() == labels.batch_index.sort().values.tolist()
    assert labels.confidences[labels.is_face].unique().tolist() == pytest.approx([0.4])


def test_faces_beyond_a_fixed_label_capacity_do_not_become_background(two_directories):
    sampler = create_sampler(
        two_directories[:9], side=64, single_image_probability=1, face_crop_probabilities=(1, 1, 1)
    )
    assert sampler._label_capacity == 256
    sampler._label_capacity = 10
    batch = sampler.get_batch(0)
    assert len(batch.label_rows) == 16
    sampler._is_static = True
    batch = sampler.get_batch(0)
    assert len(batch.label_rows) == 10
    assert batch.background_weights.flatten(1).amax(1).nonzero()[:, 0].tolist() == sorted(batch.labels.batch_index)


def test_validation_fraction_depends_on_the_directory_and_on_faces(recipe):
    groups = [("other", []), ("wider", [0, 0, 9, 9]), ("voc", [0, 0, 9, 9]), ("voc/empty", [])]
    images = [LabeledImage.from_boxes(f"{name}/{index}", b"", boxes) for name, boxes in groups for index in range(1000)]
    settings = {"validation": 0.03, "directory_validation": {"wider": 0.1}, "negative_validation": {"voc": 0.2}}
    training, validation = split_dataset(images, override_recipe(recipe, **settings))
    directories = [image.name.rpartition("/")[0] for image in validation]
    assert [directories.count(name) for name, _ in groups] == pytest.approx([30, 100, 30, 200], rel=0.35)
    assert len(training) + len(validation) == len(images) == len({*training, *validation})
