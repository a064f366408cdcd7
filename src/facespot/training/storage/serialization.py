"""Loading and saving weights files, checkpoints, `recipe.json` and an exported model's history.

Weights files and checkpoints are safetensors with a JSON header, so that loading one never runs code.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from facespot.atomic import write_atomically
from facespot.detection.metadata import locate_model
from facespot.errors import ModelError, TrainingError
from facespot.networks.build import build_network
from facespot.networks.catalog import ModelConfig
from facespot.networks.network import Network
from facespot.training.history import RunRecord
from facespot.training.recipe import Recipe
from facespot.training.recipes import create_recipe
from facespot.training.storage import schema
from facespot.training.storage.faceboxes_import import import_faceboxes
from facespot.training.storage.files import CHECKPOINT_FILE, WEIGHTS_FILE, find_run_file
from facespot.training.storage.migrations import FORMAT_VERSION, Json, migrate_header, migrate_record
from facespot.training.weights import Weights

_HEADER_KEY = "facespot"
_STATE_PREFIX = "state."
_LAST_UNLABELED_VERSION = 3  # up to this version, `recipe.json` and a model's history do not state theirs
_DECODING_ERRORS = (OSError, KeyError, TypeError, AttributeError, UnicodeError, json.JSONDecodeError, TrainingError)


def save_weights(weights: Weights, output_path: Path) -> None:
    """Write `weights` atomically. With a non-empty `weights.state`, the file is a checkpoint."""
    state = {_STATE_PREFIX + name: tensor for name, tensor in weights.state.items()}
    tensors = schema.encode_tensor_names(weights.network.state_dict() | state)
    header = {
        "version": FORMAT_VERSION,
        "family": weights.network.config.family,
        "shape": schema.encode_model_config(weights.network.config),
        "history": [schema.encode_record(record) for record in weights.history],
        "terms": weights.terms,
        "threshold": weights.threshold,
        "discount": weights.small_face_penalty,
    }
    tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    write_atomically(output_path, save(tensors, {_HEADER_KEY: json.dumps(header)}), durable=True)


def load_weights(source: str | Path) -> Weights:
    """Load weights of any released format version.

    Args:
        source: A run directory, a weights file, a checkpoint, a bundled model's name, or FaceBoxes.PyTorch's `.pth`.
            Of a run directory's weights and checkpoint, the one with more steps is loaded.

    Raises:
        ModelError: The file is missing, corrupt, unsupported, or of a later format version.
    """
    weights_source = find_run_file(source, WEIGHTS_FILE, CHECKPOINT_FILE)
    checkpoint_source = find_run_file(source, CHECKPOINT_FILE, WEIGHTS_FILE)
    weights = _load_file(locate_model(weights_source, ".safetensors"))
    if checkpoint_source != weights_source:  # a finished run may have been extended, and then interrupted
        with suppress(ModelError):  # a corrupt checkpoint does not invalidate the weights
            checkpoint = _load_file(Path(checkpoint_source))
            if checkpoint.history[-1].step_count > weights.history[-1].step_count:
                return checkpoint
    return weights


def _load_file(path: Path) -> Weights:
    if path.suffix.lower() == ".onnx":
        raise ModelError(f"{path}: an exported model has no trainable weights; use its run's {WEIGHTS_FILE}")
    if path.suffix.lower() == ".pth":
        record = RunRecord(create_recipe("baseline", "faceboxes"), imported_from=path.name)
        return Weights(import_faceboxes(path), [record], "Imported from FaceBoxes.PyTorch, under its terms.")
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})[_HEADER_KEY])
            _reject_later_version(header["version"], path)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        header = migrate_header(header)
        state_names = [name for name in tensors if name.startswith(_STATE_PREFIX)]
        state = {name.removeprefix(_STATE_PREFIX): tensors.pop(name) for name in state_names}
        return Weights(
            network=_restore_network(schema.decode_model_config(header["family"], header["shape"]), tensors),
            history=[schema.decode_record(record) for record in header["history"]],
            terms=header["terms"],
            threshold=header["threshold"],
            state=schema.decode_tensor_names(state),
            small_face_penalty=header["discount"],
        )
    except (SafetensorError, RuntimeError, *_DECODING_ERRORS) as error:
        raise ModelError(f"{path}: not a facespot weights file or checkpoint, or a corrupt one") from error


def _restore_network(config: ModelConfig, tensors: Mapping[str, Tensor]) -> Network:
    """Build the network of `config`, and load `tensors`, a state dict with the stored tensor names."""
    network = build_network(config)
    network.load_state_dict(schema.decode_tensor_names(tensors))
    return network


def save_recipe(recipe: Recipe, output_path: Path) -> None:
    """Write the resolved `recipe` as JSON."""
    stored = {"version": FORMAT_VERSION} | schema.encode_recipe(recipe)
    write_atomically(output_path, json.dumps(stored, indent=2).encode())


def load_recipe(path: str | Path) -> Recipe:
    """Load a run's `recipe.json` of any released format version.

    Raises:
        ModelError: The file is missing, corrupt, or of a later format version.
    """
    try:
        stored = json.loads(Path(path).read_bytes())
        version = stored.pop("version", _LAST_UNLABELED_VERSION)
        _reject_later_version(version, path)
        return schema.decode_recipe(migrate_record({"recipe": stored}, version)["recipe"])
    except _DECODING_ERRORS as error:
        raise ModelError(f"{path}: cannot be read as a facespot recipe ({error})") from error


def encode_model_history(history: list[RunRecord]) -> Json:
    """Return the entries of an exported model's provenance that store `history`."""
    return {"history": [schema.encode_record(record) for record in history], "history_version": FORMAT_VERSION}


def decode_model_history(provenance: Json) -> list[RunRecord]:
    """Return the history in the `provenance` of an exported model of any released format version."""
    version = provenance.get("history_version", _LAST_UNLABELED_VERSION)
    _reject_later_version(version, "the model's history")
    return [schema.decode_record(migrate_record(record, version)) for record in provenance["history"]]


def _reject_later_version(version: int, source: str | Path) -> None:
    if version > FORMAT_VERSION:
        raise ModelError(f"{source}: written by a later facespot (format {version}); upgrade to open it")
