"""One pass over a structured circuit's layers, with ever dearer bounds on each."""

from collections.abc import Iterator

from milpverify.arrays import Bools
from milpverify.bounding.structured.enclosure import Enclosure
from milpverify.bounding.structured.zonotope import Zonotope


def tighten_layers(enclosure: Enclosure, is_needed: Bools, deadline: float) -> Iterator[bool]:
    """Intervals, the forward pass while it fits, and DeepPoly for the needed neurons that stay unstable.

    Yields after each layer whether there was time for it.
    """
    zonotope = Zonotope(enclosure, is_needed) if Zonotope.suits(enclosure) else None
    for layer in range(1, enclosure.last_layer + 1):
        enclosure.narrow(layer)
        if zonotope and not zonotope.narrow(layer, deadline):
            zonotope = None
        wanted = is_needed[enclosure.variables(layer)] & enclosure.unstable_in(layer)
        yield enclosure.tighten(layer, wanted, deadline)
