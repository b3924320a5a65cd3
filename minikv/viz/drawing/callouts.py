"""Where the names of scattered points go, so that each is clear of the rest."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .canvas import Box
from .render import Point

HEIGHT, MARKER = 16, 6  # of a name, and the radius that a point keeps to itself
REACHES = (10, 26, 42, 60, 80, 105, 135, 170, 210, 260)
ANGLES = [angle for angle in range(-170, 181, 10) if abs(angle) != 90]


class Callout(NamedTuple):
    box: Box
    leader: list[Point]  # from the point to its name; empty where nearness says enough


def place(points: Sequence[Point], widths: Sequence[float], bounds: Box) -> list[Callout]:
    """Give each name in turn the best spot that is left, the most crowded points first."""
    markers = [Box(x - MARKER, y - MARKER, 2 * MARKER, 2 * MARKER) for x, y in points]
    placed: dict[int, Callout] = {}

    def crowding(index: int) -> int:
        return sum(math.dist(points[index], other) < 40 for other in points)

    def cost(index: int, spot: Callout) -> float:
        own = points[index]
        others = [i for i, point in enumerate(points) if math.dist(point, own) > MARKER]
        near = sum(_distance(spot.box, points[i]) < 18 for i in others)
        crossed = sum(_crosses(spot.leader, markers[i]) for i in others)
        x, y = spot.box.centre
        unclear = near * (20 if spot.leader else 200) + 300 * crossed
        return _distance(spot.box, own) + 0.5 * abs(y - own[1]) + (x < own[0]) + unclear

    for index in sorted(range(len(points)), key=crowding, reverse=True):
        alone = sum(math.dist(points[index], other) < 20 for other in points) == 1
        free = [
            spot
            for spot in _spots(points[index], widths[index], alone)
            if _inside(spot.box, bounds)
            and not any(_meet(spot.box, marker) for marker in markers)
            and not any(_clash(spot, other) for other in placed.values())
        ]
        if not free:
            raise ValueError("The points are too crowded to name: use fewer, or shorter names.")
        placed[index] = min(free, key=lambda spot: cost(index, spot))
    return [placed[index] for index in range(len(points))]


def _spots(point: Point, width: float, alone: bool) -> Iterator[Callout]:
    for reach in REACHES if alone else REACHES[1:]:
        for angle in ANGLES:
            dx, dy = math.cos(math.radians(angle)), math.sin(math.radians(angle))
            x, y = point[0] + reach * dx, point[1] + reach * dy
            box = Box(x if dx >= 0 else x - width, y - HEIGHT / 2, width, HEIGHT)
            yield Callout(box, [point, (x, y)] if reach > REACHES[0] else [])


def _distance(box: Box, point: Point) -> float:
    x, y = point
    return math.hypot(max(box.x - x, 0, x - box.right), max(box.y - y, 0, y - box.bottom))


def _inside(box: Box, bounds: Box) -> bool:
    return all(_distance(bounds, corner) == 0 for corner in box.corners())


def _meet(a: Box, b: Box) -> bool:
    return a.x < b.right and b.x < a.right and a.y < b.bottom and b.y < a.bottom


def _clash(a: Callout, b: Callout) -> bool:
    return _meet(a.box, b.box) or _crosses(a.leader, b.box) or _crosses(b.leader, a.box)


def _crosses(leader: Sequence[Point], box: Box) -> bool:
    """Clip the leader to the box, an axis at a time, and see whether any of it is left."""
    if not leader:
        return False
    first, last = 0.0, 1.0
    for start, end, low, high in zip(*leader, (box.x, box.y), (box.right, box.bottom), strict=True):
        enters, leaves = sorted((side - start) / (end - start or 1e-9) for side in (low, high))
        first, last = max(first, enters), min(last, leaves)
    return first < last
