"""The faces and tracks under review, the lists that rank them, and the edits that apply to them."""

import math
from bisect import bisect_left, bisect_right, insort
from typing import Annotated, Literal, NamedTuple, get_args

from pydantic import BaseModel, Field, FiniteFloat

from facespot.errors import FacespotError

Box = tuple[float, float, float, float]
Group = Literal["masked", "candidate", "unmasked"]
Action = Literal["add", "move", "mask", "unmask", "delete", "split", "trim_start", "trim_end"]
Index = Annotated[int, Field(ge=0)]
_MIN_BOX_SIZE = 2


class ReviewError(FacespotError):
    """A request cannot be carried out. The page shows the message."""


class Region(NamedTuple):
    """A face in an image or a track in a video, at one position.

    Attributes:
        id: For a track, its id in the tracks file.
        score: None for a region that the user drew.
        box: x1 y1 x2 y2 in pixels of the full-size upright image.
        frame_index: The index of the image among the inputs, or of the frame in the video.
        page: The frame of an animated or multi-page image.
    """

    id: int
    group: Group
    score: float | None
    box: Box
    frame_index: int
    page: int = 0

    def to_dict(self) -> dict[str, object]:
        """Return the JSON object that the page receives."""
        fields = self._asdict()
        fields["index"] = fields.pop("frame_index")
        return fields


class Edit(BaseModel):
    """An `action` on the region `id` (None to add one), made while frame `index` is displayed."""

    action: Action
    index: Index
    page: Index = 0
    id: int | None = None
    box: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat] | None = None

    def get_clipped_box(self, width: int, height: int) -> Box:
        """Return `box` clipped to an image of this size, or raise `ReviewError` if it is then too small."""
        x1, y1, x2, y2 = (
            round(min(max(value, 0), limit), 2)
            for value, limit in zip(self.box or (0, 0, 0, 0), (width, height, width, height), strict=True)
        )
        if min(x2 - x1, y2 - y1) < _MIN_BOX_SIZE:
            raise ReviewError(f"box must cover at least 2 x 2 pixels of the {width} x {height} image, got {self.box}")
        return x1, y1, x2, y2


def get_group(is_masked: bool, score: float | None, threshold: float) -> Group:
    """Classify a region: one that is not masked is a candidate if its `score` is below `threshold`."""
    if is_masked:
        return "masked"
    return "candidate" if score is not None and score < threshold else "unmasked"


class RankedRegions:
    """All regions by id, and each group sorted with the least confident first.

    That is the lowest score, except among candidates, where the highest score is the most likely missed face.
    """

    def __init__(self) -> None:
        self._regions_by_id: dict[int, Region] = {}
        self._lists: dict[Group, list[Region]] = {group: [] for group in get_args(Group)}

    def add(self, region: Region) -> None:
        self._regions_by_id[region.id] = region
        insort(self._lists[region.group], region, key=_get_sort_key)

    def remove(self, region: Region) -> None:
        del self._regions_by_id[region.id]
        regions = self._lists[region.group]
        del regions[bisect_left(regions, _get_sort_key(region), key=_get_sort_key)]

    def get_region(self, region_id: int | None) -> Region:
        if region_id is None or (region := self._regions_by_id.get(region_id)) is None:
            raise ReviewError(f"there is no face or track with id {region_id}")
        return region

    def count_by_group(self) -> dict[Group, int]:
        return {group: len(regions) for group, regions in self._lists.items()}

    def list_regions(self, group: Group, offset: int, limit: int) -> list[Region]:
        return self._lists[group][offset : offset + limit]

    def find_neighbor_rank(self, group: Group, score: float | None, region_id: int, step: int) -> int:
        """Return the rank after (`step` > 0) or before that of a region, which need not be in `group` any longer."""
        key = _get_sort_key(Region(region_id, group, score, (0, 0, 0, 0), 0))
        if step > 0:
            return bisect_right(self._lists[group], key, key=_get_sort_key)
        return bisect_left(self._lists[group], key, key=_get_sort_key) - 1


def _get_sort_key(region: Region) -> tuple[float, int]:
    score = math.inf if region.score is None else region.score
    return -score if region.group == "candidate" else score, region.id
