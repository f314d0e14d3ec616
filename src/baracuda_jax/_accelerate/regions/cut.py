"""Finds a minimum cut of the vertices of a directed graph."""

import collections
import math
from collections.abc import Collection, Hashable, Mapping
from typing import Any, TypeVar

Vertex = TypeVar("Vertex", bound=Hashable)

_END: Any = "end"


def minimum_cut(
    predecessors: Mapping[Vertex, Collection[Vertex]],
    costs: Mapping[Vertex, float],
    starts: Collection[Vertex],
    ends: Collection[Vertex],
) -> list[Vertex]:
    """Returns the cheapest vertices without which no path leads from `starts` to `ends`. Of equal
    cuts, it is the one nearest the ends.

    This is Edmonds and Karp's method, with the flow running backwards. Each vertex is two halves,
    and the edge between them has its cost as capacity.
    """
    spare: dict[Any, dict[Any, float]] = collections.defaultdict(dict)

    def connect(a: Any, b: Any, capacity: float) -> None:
        spare[a][b], spare[b][a] = capacity, 0

    for vertex in ends:
        connect(_END, (vertex, "after"), math.inf)
    for vertex, earlier in predecessors.items():
        connect((vertex, "after"), (vertex, "before"), costs[vertex])
        for each in earlier:
            connect((vertex, "before"), (each, "after"), math.inf)
    goals = {(vertex, "before") for vertex in starts}

    while True:
        came_from, reached = {_END: _END}, [_END]
        for half in reached:  # the list grows meanwhile
            if half in goals:
                break
            for other, capacity in spare[half].items():
                if capacity > 0 and other not in came_from:
                    came_from[other] = half
                    reached.append(other)
        else:
            near = [each for each in predecessors if (each, "after") in came_from]
            return [each for each in near if (each, "before") not in came_from]
        path = []
        while half != _END:
            path.append((came_from[half], half))
            half = came_from[half]
        flow = min(spare[a][b] for a, b in path)
        for a, b in path:
            spare[a][b] -= flow
            spare[b][a] += flow
