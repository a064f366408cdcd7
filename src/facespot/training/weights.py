"""A trained network with its history. `facespot.training.storage.serialization` loads and saves it."""

import zlib
from dataclasses import dataclass, field

from torch import Tensor

from facespot.networks.network import Network
from facespot.training.history import RunRecord
from facespot.training.recipe import Recipe


@dataclass
class Weights:
    """The content of a weights file or checkpoint.

    Attributes:
        network: The network and its parameters.
        history: One record for each run that trained it, oldest first.
        terms: The terms of use, which a network trained from this one inherits.
        threshold: The default minimum score of the models exported from it.
        state: In a checkpoint, the tensors needed to resume: optimizer state, hard negatives, adapters, landmarks.
        small_face_penalty: That of the models exported from it. Training never sets one.
    """

    network: Network
    history: list[RunRecord] = field(default_factory=list)
    terms: str = ""
    threshold: float = 0.5
    state: dict[str, Tensor] = field(default_factory=dict)
    small_face_penalty: float = 0.0

    @property
    def has_landmarks(self) -> bool:
        """Whether any run supervised landmarks."""
        return any(record.has_landmarks for record in self.history)

    @property
    def architecture(self) -> str:
        """The architecture of the first run."""
        return self.history[0].recipe.architecture

    @property
    def checksum(self) -> int:
        """The CRC-32 of the network's tensors."""
        checksum = 0
        for tensor in self.network.state_dict().values():
            checksum = zlib.crc32(tensor.cpu().numpy().tobytes(), checksum)
        return checksum

    @property
    def recipe(self) -> Recipe:
        """The recipe of the last run."""
        return self.history[-1].recipe
