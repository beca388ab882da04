"""Pickling that sends each network to a worker once.

The worker then also keeps what it derived from the network, its circuit and its onnxruntime session,
which is what makes a call on one sample cheap.
"""

import io
import itertools
import pickle
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from milpverify.network.model import Network

NETWORKS_KEPT = 4
"""Enough for a loop that alternates between a few models, without hoarding a benchmark's hundreds."""

_tokens: WeakKeyDictionary[Network, int] = WeakKeyDictionary()
_counter = itertools.count()


@dataclass(frozen=True)
class Parcel:
    """A pickle that names networks by token, those that the receiver lacks, and those it should drop."""

    body: bytes
    new: dict[int, bytes]
    dropped: list[int]


def pack(value: object, held: dict[int, None]) -> Parcel:
    """Pickle for a receiver that holds the networks in `held`, which is brought up to date."""
    new: dict[int, bytes] = {}

    class Packer(pickle.Pickler):
        def persistent_id(self, item: object) -> int | None:
            if not isinstance(item, Network):
                return None
            token = _tokens.setdefault(item, next(_counter))
            if token not in held:
                new[token] = pickle.dumps(item, pickle.HIGHEST_PROTOCOL)
            held.pop(token, None)
            held[token] = None
            return token

    body = io.BytesIO()
    Packer(body, pickle.HIGHEST_PROTOCOL).dump(value)
    dropped = list(held)[:-NETWORKS_KEPT]
    for token in dropped:
        del held[token]
    return Parcel(body.getvalue(), new, dropped)


def unpack(parcel: Parcel, held: dict[int, Network]) -> Any:
    class Unpacker(pickle.Unpickler):
        def persistent_load(self, token: int) -> Network:
            return held[token]

    held.update({token: pickle.loads(data) for token, data in parcel.new.items()})
    value = Unpacker(io.BytesIO(parcel.body)).load()
    for token in parcel.dropped:
        del held[token]
    return value
