"""Access control for a server that shows private images."""

import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK_ADDRESS = "127.0.0.1"
_RESPONSE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",  # keeps unmasked images out of the browser's disk cache
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class AccessControlMiddleware:
    """Rejects a request unless its path starts with `token` and its Host and Origin are this server's.

    The token is in the path and not in a cookie, because browsers send a cookie to every port of a host.
    """

    def __init__(self, app: ASGIApp, token: str, port: int) -> None:
        self._app = app
        self._token = token.encode()
        self._hosts = {name + ("" if port == 80 else f":{port}") for name in (LOOPBACK_ADDRESS, "localhost")}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_RESPONSE_HEADERS)
            await send(message)

        app = self._app
        if scope["type"] != "lifespan" and not self._is_authorized(scope):
            app = PlainTextResponse("Forbidden. Open the full URL that `facespot review` printed.", 403)
        await app(scope, receive, send_with_headers)

    def _is_authorized(self, scope: Scope) -> bool:
        headers = Headers(scope=scope)
        host = headers.get("host")
        token = scope["path"].removeprefix("/").partition("/")[0]
        return (
            host in self._hosts
            and all(origin == f"http://{host}" for origin in headers.getlist("origin"))
            and secrets.compare_digest(token.encode(errors="replace"), self._token)
        )
