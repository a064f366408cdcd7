"""The errors that facespot raises for invalid input."""

from collections.abc import Sequence

_MAX_LISTED_LINES = 20


class FacespotError(Exception):
    """Base class of the errors that describe invalid user input. The message can be shown as it is."""


class ImageError(FacespotError, ValueError):
    """An image is missing, corrupt, too large, of an unsupported format, or an ambiguous array."""


class VideoError(FacespotError, ValueError):
    """A video is missing, corrupt or truncated, or a camera cannot be opened."""


class ModelError(FacespotError, ValueError):
    """A model, weights file or checkpoint is missing, corrupt, unsupported or from a later release."""


class DataError(FacespotError, ValueError):
    """A label file, a detections file, a tracks file or a dataset's directory cannot be used."""


class ArgumentError(FacespotError, ValueError):
    """A job's arguments conflict with each other or with its inputs."""


class TrainingError(FacespotError, RuntimeError):
    """A training run or an export cannot continue."""


class OutputError(FacespotError, OSError):
    """An output cannot be written, or would replace a file that must be kept."""


class OutputExistsError(OutputError):
    """An output exists, and would be replaced if `overwrite` were set."""


class UnfinishedRunError(OutputExistsError):
    """An interrupted run wrote to this output, and neither `resume` nor `overwrite` is set."""


def format_truncated_list(lines: Sequence[str]) -> str:
    """Join the first 20 `lines`, followed by the number of omitted lines."""
    omitted_count = len(lines) - _MAX_LISTED_LINES
    return "\n".join([*lines[:_MAX_LISTED_LINES], f"and {omitted_count} more"] if omitted_count > 0 else lines)


def raise_label_errors(messages: Sequence[str]) -> None:
    """Raise a `DataError` that lists `messages`, unless there are none."""
    if messages:
        raise DataError(
            f"the labels have {len(messages)} problem{'s' * (len(messages) > 1)}:\n{format_truncated_list(messages)}"
        )
