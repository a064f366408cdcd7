"""Selection of the backend for an ONNX file."""

from pathlib import Path

from facespot.detection.backends.base import Backend
from facespot.detection.backends.native import NativeBackend
from facespot.detection.backends.published import PublishedBackend, identify_architecture, remove_fixed_shapes
from facespot.detection.backends.sessions import SessionPool, open_model_file
from facespot.errors import ModelError


def load_backend(path: Path, threads: int) -> Backend:
    """Open a file from `facespot export`, or one of YuNet's or SCRFD's, identified by its content.

    Args:
        threads: The thread count of the first session.

    Raises:
        ModelError: The file is unreadable or unsupported, or has a fixed input size and `onnx` is not installed.
    """
    pool = open_model_file(path, threads)
    with pool.acquire_session(threads) as session:
        architecture = identify_architecture(session)
        inputs = session.get_inputs()
    if architecture is None:
        return NativeBackend(path, threads, pool)
    if any(isinstance(size, int) for size in inputs[0].shape[2:]):
        try:
            pool = SessionPool(remove_fixed_shapes(path.read_bytes()))
        except ModuleNotFoundError as error:
            raise ModelError(f"{path}: has a fixed input size; to lift it, run: pip install onnx") from error
    return PublishedBackend(pool, inputs[0].name, architecture)
