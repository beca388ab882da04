"""Samples from wherever the user has them, and whether each suits a query."""

from os import PathLike, fspath
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from milpverify.api.options import FilePath
from milpverify.api.queries import Query
from milpverify.arrays import Floats
from milpverify.contours.boxes import enclosing_box
from milpverify.errors import InputError
from milpverify.formats.tables import Samples, as_samples, read_samples
from milpverify.network.model import Network

Data: TypeAlias = FilePath | ArrayLike
Labels: TypeAlias = FilePath | ArrayLike | None


def source_name(data: Data) -> str:
    return fspath(data) if isinstance(data, str | PathLike) else "samples"


def read_data(network: Network, data: Data, labels: Labels) -> Samples:
    """The samples of a file, an array, or a DataFrame with an optional `label` column."""
    given: Any = fspath(labels) if isinstance(labels, PathLike) else labels
    if isinstance(data, str | PathLike):
        return read_samples(fspath(data), network, given)
    if not hasattr(data, "columns"):
        return as_samples(data, network, given)
    frame: Any = data
    named = [name for name in frame.columns if str(name).strip().lower() == "label"]
    inputs = frame.drop(columns=named)
    samples = as_samples(inputs, network, frame[named[0]] if named and given is None else given)
    return Samples(samples.points, samples.labels, tuple(map(str, inputs.columns)))


def is_single(network: Network, data: Data) -> bool:
    """Whether the data is one sample. A batch of one, such as `X[:1]`, is still a data set."""
    if isinstance(data, str | PathLike) or hasattr(data, "columns"):
        return False
    shape = np.shape(data)
    batched = len(shape) > 1 and shape[0] == 1 and shape != network.input_shapes[0]
    return bool(np.prod(shape) == network.inputs) and not batched


def check_sample(query: Query, x: Floats) -> None:
    """Refuse a sample that is no valid input, or whose region is empty or undefined."""
    with np.errstate(over="ignore"):
        low, high = (end.astype(query.network.dtype) for end in (query.low, query.high))
    for index in np.flatnonzero((x < low) | (x > high)):
        shown = f"{query.low[index]:g}:{query.high[index]:g}"
        raise InputError(f"input {index} is {x[index]:.8g}, outside --input-range {shown}")
    if query.deformation.perspective and query.layout:
        enclosing_box(x, query.layout, query.deformation)
    if query.box and (set(query.balls) - {"linf"} or query.ranged):
        region = query.region(x)
        if not region.contains(np.clip(x, region.low, region.high)):
            raise InputError("the region is empty: the deformation's box misses the balls or --input-range")
