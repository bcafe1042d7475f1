"""Exact nearest-neighbour distances, found with fast float32 products.

The products only give lower bounds, which rule rows out. Every distance that is returned is
computed directly in float64, so rounding in the products, which varies with the batch, never shows.
"""

import numpy as np
from numpy.typing import NDArray

_QUERIES_PER_CHUNK = 256
_VALUES_PER_CHUNK = 2**21
_PRODUCTS_PER_TILE = 2**18  # Small enough to be reduced while still in the cache.
_LARGEST_GROUP = 32
_CLIP = 1e6
_PADDING_BOUND = 1e30
_UNDERFLOW_MARGIN = 1e-30


class NeighbourIndex:
    """Search `rows`, shape `(n, width)`, for about `typical_count` neighbours at a time."""

    def __init__(self, rows: NDArray[np.float64], typical_count: int) -> None:
        size, width = rows.shape
        self._rows = rows
        # One bound is kept for each group of rows: selecting among groups is far cheaper.
        self._group_size = min(max(size // (256 * typical_count), 1), _LARGEST_GROUP)
        self._groups = -(-size // self._group_size)
        # Rounding error grows with the norms. A median keeps most of them small despite outliers.
        self._centre = np.median(rows[:: max(size // 512, 1)], axis=0)
        centred = rows - self._centre
        self._scale = float(max(centred.max(), -centred.min())) or 1.0
        centred /= self._scale
        # Shrinking both squared norms by this factor outweighs the worst float32 rounding.
        self._shrink = 1 - 2 * (width + 4) * float(np.finfo(np.float32).eps)
        # A row of the table times (query, 1) is |row|^2 - 2 row.query.
        self._table = np.zeros((self._groups * self._group_size, width + 1), np.float32)
        self._table[:size, -1] = self._shrink * np.einsum("ij,ij->i", centred, centred)
        self._table[size:, -1] = _PADDING_BOUND
        np.multiply(centred, -2, out=self._table[:size, :-1], casting="same_kind")

    def distances(self, queries: NDArray[np.float64], count: int) -> NDArray[np.float64]:
        """Ascending distances from each query to its nearest rows, shape `(queries, count)`."""
        values_per_query = max(self._groups, count * self._group_size * self._rows.shape[1])
        step = min(max(_VALUES_PER_CHUNK // values_per_query, 1), _QUERIES_PER_CHUNK)
        squared = np.empty((len(queries), count))
        for start in range(0, len(queries), step):
            squared[start : start + step] = self._search(queries[start : start + step], count)
        return np.sqrt(squared)

    def _search(self, queries: NDArray[np.float64], count: int) -> NDArray[np.float64]:
        bounds = self._lower_bounds(queries)
        likeliest = np.argpartition(bounds, count - 1, axis=1)[:, :count]
        nearest = self._nearest_in_groups(queries, likeliest, count)
        radius = np.square(np.sqrt(nearest[:, -1:]) / self._scale)
        in_reach = bounds <= radius + _UNDERFLOW_MARGIN
        np.put_along_axis(in_reach, likeliest, True, axis=1)
        for row in np.flatnonzero(np.count_nonzero(in_reach, axis=1) > count):
            groups = np.flatnonzero(in_reach[row])
            nearest[row] = self._nearest_in_groups(queries[row, None], groups[None], count)[0]
        return nearest

    def _lower_bounds(self, queries: NDArray[np.float64]) -> NDArray[np.float64]:
        """Bounds on the scaled squared distance to each group, shape `(queries, groups)`."""
        # Clipping prevents overflow, and only moves a query towards every row.
        scaled = np.clip((queries - self._centre) / self._scale, -_CLIP, _CLIP)
        columns = np.ones((scaled.shape[1] + 1, len(queries)), np.float32)
        columns[:-1] = scaled.T
        minima = np.empty((self._groups, len(queries)), np.float32)
        size = self._group_size
        step = max(_PRODUCTS_PER_TILE // (size * len(queries)), 1)
        for start in range(0, self._groups, step):
            products = self._table[start * size : (start + step) * size] @ columns
            products.reshape(-1, size, len(queries)).min(axis=1, out=minima[start : start + step])
        norms = self._shrink * np.square(scaled).sum(axis=1, keepdims=True)
        return np.ascontiguousarray(minima.T) + norms

    def _nearest_in_groups(
        self, queries: NDArray[np.float64], groups: NDArray[np.intp], count: int
    ) -> NDArray[np.float64]:
        """The smallest squared distances from each query to the members of its own groups."""
        members = groups[..., None] * self._group_size + np.arange(self._group_size)
        members = members.reshape(len(queries), -1)
        offsets = self._rows.take(members, axis=0, mode="clip")
        offsets -= queries[:, None]
        squared = np.square(offsets, out=offsets).sum(axis=-1)
        squared[members >= len(self._rows)] = np.inf
        return np.sort(squared, axis=1)[:, :count]
