"""ONNX Runtime sessions that are thread-safe, picklable and fork-safe."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakSet

import onnxruntime

from facespot.errors import ModelError

_ACTIVE_POOLS: WeakSet["SessionPool"] = WeakSet()


class SessionPool:
    """Creates sessions for the serialized ONNX `model` on demand, for each thread count."""

    def __init__(self, model: bytes) -> None:
        self._model = model
        self._sessions: dict[int, list[onnxruntime.InferenceSession]] = {}

    @contextmanager
    def acquire_session(self, threads: int) -> Iterator[onnxruntime.InferenceSession]:
        """Yield a session with `threads` intra-op threads.

        Each single-threaded call gets an exclusive session, because a shared one moves its buffers between cores.
        Multithreaded calls share one session, and therefore its thread pool.
        """
        sessions = self._sessions.setdefault(threads, [])
        try:
            session = sessions.pop() if threads == 1 else sessions[0]
        except IndexError:
            _ACTIVE_POOLS.add(self)
            session = _create_session(self._model, threads)
        try:
            yield session
        finally:
            if threads == 1 or not sessions:
                sessions.append(session)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_sessions": {}}


def open_model_file(path: Path, threads: int) -> SessionPool:
    """Return a pool for the ONNX file `path`, with its first session for `threads` threads created.

    Raises:
        ModelError: The file is unreadable, or is not an ONNX model.
    """
    try:
        pool = SessionPool(path.read_bytes())
        with pool.acquire_session(threads):
            return pool
    except Exception as error:  # ONNX Runtime's errors have no common base class
        raise ModelError(f"{path}: cannot be opened as an ONNX model ({str(error).splitlines()[0]})") from error


def _create_session(model: bytes, threads: int) -> onnxruntime.InferenceSession:
    onnxruntime.disable_telemetry_events()  # the host program may have imported ONNX Runtime before facespot
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    options.enable_mem_pattern = False  # it would cache an allocation plan for every input size
    options.add_session_config_entry("session.force_spinning_stop", "1")  # idle threads release the CPU
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)


def _leak_inherited_sessions() -> None:
    """In a forked child, freeing an inherited session would join threads that exist only in the parent."""
    for pool in _ACTIVE_POOLS:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(pool._sessions))
        pool._sessions = {}


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leak_inherited_sessions)
