"""Pickling that sends each network to a worker once.

The worker then also keeps what it derived from the network, its circuit and its onnxruntime session,
which is what makes a call on one sample cheap.
"""

import io
import itertools
import pickle
from collections.abc import Callable
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

from milpverify.network.model import Network

Parcel: TypeAlias = tuple[bytes, dict[int, bytes], list[int]]
"""A pickle that names networks by token, the networks that the receiver lacks, and the tokens to drop.

It is made of built-in types, so that a worker's listening thread need import nothing to receive it.
"""

NETWORKS_KEPT = 4
"""Enough for a loop that alternates between a few models, without hoarding a benchmark's hundreds."""

_tokens: WeakKeyDictionary[Network, int] = WeakKeyDictionary()
_counter = itertools.count()


def dumps(value: object, refer: Callable[[object], Any]) -> bytes:
    """Pickle a value. Where `refer` gives an object a reference other than None, that stands in for it."""

    class Pickler(pickle.Pickler):
        persistent_id = staticmethod(refer)

    data = io.BytesIO()
    Pickler(data, pickle.HIGHEST_PROTOCOL).dump(value)
    return data.getvalue()


def loads(data: bytes, resolve: Callable[[Any], object]) -> Any:
    """The inverse of `dumps`, where `resolve` gives the object that a reference stands for."""

    class Unpickler(pickle.Unpickler):
        persistent_load = staticmethod(resolve)

    return Unpickler(io.BytesIO(data)).load()


def pack(value: object, held: dict[int, None]) -> Parcel:
    """Pickle for a receiver that holds the networks in `held`, which is brought up to date."""
    new = {}

    def token_of(item: object) -> int | None:
        if not isinstance(item, Network):
            return None
        token = _tokens.setdefault(item, next(_counter))
        if token not in held:
            new[token] = pickle.dumps(item, pickle.HIGHEST_PROTOCOL)
        held.pop(token, None)  # so that it moves to the end, as the most recently used
        held[token] = None
        return token

    body, dropped = dumps(value, token_of), list(held)[:-NETWORKS_KEPT]
    for token in dropped:
        del held[token]
    return body, new, dropped


def unpack(parcel: Parcel, held: dict[int, Network]) -> Any:
    body, new, dropped = parcel
    held.update({token: pickle.loads(data) for token, data in new.items()})
    value = loads(body, held.__getitem__)
    for token in dropped:
        del held[token]
    return value
