"""Tiles: `TILE_WIDTH` points, transposed so that one SIMD vector holds one feature of them all.

Each point has its own lane, so its result is bit-identical in any batch.
After an edit, delete `__pycache__`, because the callers are cached.
"""

from typing import Any

from keenwatch.kernels import compile_kernel, simd

TILE_WIDTH = 64  # One lane for each bit of an int64 mask.

load, broadcast = simd.make_constructors(TILE_WIDTH)


@compile_kernel
def transpose_tile(points: Any, tile: Any) -> None:
    """Copy the first rows of `points` to the columns of `tile`. Other columns are unchanged."""
    for lane in range(min(len(points), TILE_WIDTH)):
        for feature in range(len(tile)):
            tile[feature, lane] = points[lane, feature]
