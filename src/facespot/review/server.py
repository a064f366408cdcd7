"""Serving a session on the loopback interface."""

import os
import secrets
import socket
from typing import Any

import uvicorn

from facespot.review.app import create_app
from facespot.review.regions import ReviewError
from facespot.review.security import LOOPBACK_ADDRESS
from facespot.review.session import Session


class ReviewServer:
    """A server that accepts connections as soon as it is created, and responds while `run` is running.

    Args:
        port: The TCP port. 0 selects a free one.

    Attributes:
        url: The page's address, which contains a new random token.

    Raises:
        ReviewError: `port` is in use, or needs privileges.
    """

    def __init__(self, session: Session[Any], port: int = 0) -> None:
        try:
            self._socket = socket.create_server((LOOPBACK_ADDRESS, port))
        except OSError as error:
            raise ReviewError(f"cannot listen on port {port}: {os.strerror(error.errno or 0)}") from error
        # Accepted connections inherit this. Without it, a small response waits 40 ms for a delayed acknowledgment.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port = self._socket.getsockname()[1]
        token = secrets.token_urlsafe(24)
        self.url = f"http://{LOOPBACK_ADDRESS}:{port}/{token}/"
        config = uvicorn.Config(
            create_app(session, token, port),
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            ws="none",
            timeout_graceful_shutdown=1,
        )
        self._server = uvicorn.Server(config)

    def run(self) -> None:
        """Serve until `stop` is called or, in the main thread, until SIGINT or SIGTERM. Then close the session."""
        with self._socket:
            self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True
