"""The HTTP interface of a session. A request names frames and regions by index and id, and never by path."""

import base64
import io
import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, cast

from PIL import Image
from pydantic import BaseModel, Field, FiniteFloat, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import BaseRoute, Mount, Route

from facespot.arrays import ImageArray
from facespot.errors import FacespotError
from facespot.review.regions import Edit, Group, Index, Region
from facespot.review.security import AccessControlMiddleware
from facespot.review.session import Session

if TYPE_CHECKING:
    from facespot.review.video_session import VideoSession

Parameters = TypeVar("Parameters", bound=BaseModel)
_PAGE_DIRECTORY = Path(__file__).with_name("page")
# Not from `mimetypes`, which on Windows reads the registry and can report a script as text/plain.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_JPEG_QUALITY = 88


class _NoParameters(BaseModel):
    pass


class _FrameQuery(BaseModel):
    index: Index
    page: Index = 0
    max_side: Annotated[int, Field(ge=16, le=8192)] = 1280
    masked: bool = True


class _RegionQuery(BaseModel):
    id: int


class _ListQuery(BaseModel):
    group: Group
    offset: Index = 0
    limit: Annotated[int, Field(ge=0, le=1000)] = 100


class _NeighborQuery(BaseModel):
    group: Group
    step: int
    id: int | None = None
    score: FiniteFloat | None = None


class _TimeQuery(BaseModel):
    time: FiniteFloat


class _ExportRequest(BaseModel):
    overwrite: bool = False


class _Endpoints:
    """The handlers. Each runs in a worker thread, and returns a JSON value or a `Response`."""

    def __init__(self, session: Session[Any]) -> None:
        self._session = session

    def get_frame(self, query: _FrameQuery) -> object:
        self._session.validate_frame_index(query.index)
        view = self._session.render_frame(query.index, query.page, query.max_side, masked=query.masked)
        fields = vars(view) | {"index": query.index, "page": query.page}
        del fields["pixels"]
        fields["regions"] = [region.to_dict() for region in view.regions]
        fields["image"] = "" if view.pixels is None else base64.b64encode(_encode_jpeg(view.pixels)).decode()
        return fields

    def get_thumbnail(self, query: _RegionQuery) -> object:
        pixels = self._session.render_thumbnail(self._session.regions.get_region(query.id))
        return Response(_encode_jpeg(pixels), media_type="image/jpeg")

    def list_regions(self, query: _ListQuery) -> object:
        return [item.to_dict() for item in self._session.regions.list_regions(query.group, query.offset, query.limit)]

    def get_neighbor(self, query: _NeighborQuery) -> object:
        regions = self._session.regions
        rank = 0 if query.id is None else regions.find_neighbor_rank(query.group, query.score, query.id, query.step)
        neighbors = regions.list_regions(query.group, rank, 1) if rank >= 0 else []
        return {"rank": rank, "region": neighbors[0].to_dict() if neighbors else None}

    def count_existing_outputs(self, _: _NoParameters) -> object:
        return {"count": sum(path.exists() for path in self._session.list_output_paths())}

    def apply_edit(self, edit: Edit) -> object:
        return self._describe_result(edit, self._session.apply_edit(edit))

    def undo(self, _: _NoParameters) -> object:
        return self._describe_result(self._session.undo())

    def redo(self, _: _NoParameters) -> object:
        return self._describe_result(self._session.redo())

    def start_export(self, request: _ExportRequest) -> object:
        self._session.start_export(overwrite=request.overwrite)
        return self._session.get_status()

    def _describe_result(self, edit: Edit | None, region: Region | None = None) -> object:
        return {
            "status": self._session.get_status(),
            "region": region and region.to_dict(),
            "position": edit and {"index": edit.index, "page": edit.page},
        }


def create_app(session: Session[Any], token: str, port: int) -> Starlette:
    """Create the ASGI application, which serves `session` below `/token/` and closes it on shutdown.

    Args:
        token: The secret first segment of every URL.
        port: The port that the Host header must name.
    """
    endpoints = _Endpoints(session)
    routes: list[BaseRoute] = [
        _create_route("GET", "status", _NoParameters, lambda _: session.get_status()),
        _create_route("GET", "frame", _FrameQuery, endpoints.get_frame),
        _create_route("GET", "thumbnail", _RegionQuery, endpoints.get_thumbnail),
        _create_route("GET", "regions", _ListQuery, endpoints.list_regions),
        _create_route("GET", "neighbor", _NeighborQuery, endpoints.get_neighbor),
        _create_route("GET", "existing-outputs", _NoParameters, endpoints.count_existing_outputs),
        _create_route("POST", "edit", Edit, endpoints.apply_edit),
        _create_route("POST", "undo", _NoParameters, endpoints.undo),
        _create_route("POST", "redo", _NoParameters, endpoints.redo),
        _create_route("POST", "stop-tracking", _NoParameters, lambda _: session.tracking.request_stop()),
        _create_route("POST", "export", _ExportRequest, endpoints.start_export),
        *(_create_file_route(path) for path in _PAGE_DIRECTORY.iterdir() if path.suffix in _MEDIA_TYPES),
    ]
    if session.is_video:
        video = cast("VideoSession", session)
        routes += [
            _create_route("GET", "timeline", _NoParameters, lambda _: video.list_spans()),
            _create_route("GET", "frame-index", _TimeQuery, lambda query: {"index": video.find_frame(query.time)}),
        ]

    @asynccontextmanager
    async def close_on_shutdown(_: Starlette) -> AsyncIterator[None]:
        yield
        await run_in_threadpool(session.close)

    return Starlette(
        routes=[Mount(f"/{token}", routes=routes)],
        middleware=[Middleware(AccessControlMiddleware, token=token, port=port)],
        lifespan=close_on_shutdown,
    )


def _create_route(method: str, name: str, model: type[Parameters], handler: Callable[[Parameters], object]) -> Route:
    """Route /api/`name` to `handler`, which gets the query or the JSON body validated by `model`."""

    async def handle_request(request: Request) -> Response:
        try:
            if method == "POST":
                parameters = model.model_validate_json(await request.body() or b"{}")
            else:
                parameters = model.model_validate(dict(request.query_params))
        except ValidationError as error:
            details = (f"{'.'.join(map(str, item['loc'])) or 'body'}: {item['msg']}" for item in error.errors())
            return _create_error_response("; ".join(details), 422)
        try:
            result = await run_in_threadpool(handler, parameters)
        except FacespotError as error:
            return _create_error_response(str(error), 409)
        except OSError as error:
            return _create_error_response(f"Nothing was changed: {error}", 500)
        # `json.dumps` escapes the surrogates in a file name that is not valid UTF-8.
        return result if isinstance(result, Response) else Response(json.dumps(result), media_type="application/json")

    return Route(f"/api/{name}", handle_request, methods=[method])


def _create_file_route(path: Path) -> Route:
    content = path.read_bytes()
    url_path = "/" if path.name == "index.html" else f"/{path.name}"
    return Route(url_path, lambda _: Response(content, media_type=_MEDIA_TYPES[path.suffix]))


def _create_error_response(message: str, status_code: int) -> Response:
    return PlainTextResponse(message.encode(errors="replace"), status_code)


def _encode_jpeg(pixels: ImageArray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=_JPEG_QUALITY)
    return buffer.getvalue()
