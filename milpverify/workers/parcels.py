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


class _Packer(pickle.Pickler):
    held: dict[int, None]
    new: dict[int, bytes]

    def persistent_id(self, item: object) -> int | None:
        if not isinstance(item, Network):
            return None
        token = _tokens.setdefault(item, next(_counter))
        if token not in self.held:
            self.new[token] = pickle.dumps(item, pickle.HIGHEST_PROTOCOL)
        self.held.pop(token, None)
        self.held[token] = None
        return token


class _Unpacker(pickle.Unpickler):
    held: dict[int, Network]

    def persistent_load(self, token: int) -> Network:
        return self.held[token]


def pack(value: object, held: dict[int, None]) -> Parcel:
    """Pickle for a receiver that holds the networks in `held`, which is brought up to date."""
    body = io.BytesIO()
    packer = _Packer(body, pickle.HIGHEST_PROTOCOL)
    packer.held, packer.new = held, {}
    packer.dump(value)
    dropped = list(held)[:-NETWORKS_KEPT]
    for token in dropped:
        del held[token]
    return Parcel(body.getvalue(), packer.new, dropped)


def unpack(parcel: Parcel, held: dict[int, Network]) -> Any:
    held.update({token: pickle.loads(data) for token, data in parcel.new.items()})
    unpacker = _Unpacker(io.BytesIO(parcel.body))
    unpacker.held = held
    value = unpacker.load()
    for token in parcel.dropped:
        del held[token]
    return value
