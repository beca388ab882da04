"""Samples from wherever the user has them, and whether each suits a query."""

from os import PathLike, fspath
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from milpverify.api.options import Data, FilePath
from milpverify.api.queries import Query
from milpverify.arrays import Floats
from milpverify.contours.boxes import enclosing_box
from milpverify.errors import InputError
from milpverify.formats.tables import Samples, as_samples, read_samples
from milpverify.formats.tables.grid import is_frame, is_series
from milpverify.network.model import Network

Labels: TypeAlias = FilePath | ArrayLike | None

ROUNDINGS = 4
"""Normalising (x - mean) / spread rounds the three numbers and the two results, each by half an epsilon.

This many epsilons cover that, with some room for cancellation in the difference.
"""


def source_name(data: Data) -> str:
    return fspath(data) if isinstance(data, str | PathLike) else "samples"


def read_data(network: Network, data: Data, labels: Labels) -> Samples:
    """The samples of a file, an array, a DataFrame, or a Series that is one row of a DataFrame."""
    given: Any = fspath(labels) if isinstance(labels, PathLike) else labels
    if isinstance(data, str | PathLike):
        return read_samples(fspath(data), network, given)
    return as_samples(data, network, given)


def is_single(network: Network, data: Data) -> bool:
    """Whether the data is one sample. A batch of one, such as `X[:1]`, is still a data set."""
    if isinstance(data, str | PathLike) or is_frame(data):
        return False
    if is_series(data) and network.inputs > 1:
        return True
    shape = np.shape(data)
    batched = len(shape) > 1 and shape[0] == 1 and shape != network.input_shapes[0]
    return bool(np.prod(shape) == network.inputs) and not batched


def check_sample(query: Query, x: Floats) -> None:
    """Refuse a sample that is no valid input, or whose region is empty or undefined."""
    low, high = _tolerated(query)
    for index in np.flatnonzero((x < low) | (x > high)):
        shown = f"{query.low[index]:.8g}:{query.high[index]:.8g}"
        raise InputError(f"input {index} is {x[index]:.8g}, outside --input-range {shown}")
    if query.deformation.perspective and query.layout:
        enclosing_box(x, query.layout, query.deformation)
    if query.box and (set(query.balls) - {"linf"} or query.ranged):
        region = query.region(x)
        if not region.contains(np.clip(x, region.low, region.high)):
            raise InputError("the region is empty: the deformation's box misses the balls or --input-range")


def _tolerated(query: Query) -> tuple[Floats, Floats]:
    """The input range, widened by what rounding can do to a sample on its edge.

    Samples are usually prepared in float32, whatever the model's type, and then rounded to that type.
    An end at 0 is allowed the rounding of the other end, but of no more than 1.
    """
    ends = np.stack([query.low, query.high])
    sizes = np.where(np.isfinite(ends), np.abs(ends), 0.0)
    scales = np.maximum(sizes, np.minimum(sizes.max(axis=0), 1.0))
    stored = np.finfo(query.network.dtype)
    slack = ROUNDINGS * float(np.finfo(np.float32).eps) * scales
    slack += float(stored.eps) * sizes + float(stored.smallest_subnormal)
    return query.low - slack[0], query.high + slack[1]
