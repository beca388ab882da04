"""The inputs as variables: the region that holds them, and the cost of their step from the centre."""

from math import inf

import numpy as np
from scipy import sparse

from milpverify.arrays import Floats, Ints
from milpverify.encodings.neurons import Values, middle_and_half
from milpverify.encodings.squares import Squares
from milpverify.regions import Cost, Norm, Region
from milpverify.solvers.model import Model

# A point is pulled this far inside a ball, so that summing its norm in another order keeps it there.
INSIDE = 1e-12


class InputVariables:
    """The inputs of a bounded, non-empty region. With a cost, that becomes the model's objective.

    In a plain box, x = middle + half * input with -1 <= input <= 1. Otherwise, from the nearest point,

        x = nearest + (high - nearest) * up - (nearest - low) * down,   0 <= up, down <= 1

    and size = weights * (|nearest - centre| + both of those moves) is at least the weighted |step|.
    """

    def __init__(self, model: Model, region: Region, cost: Cost | None) -> None:
        self.model, self.region = model, region
        self.squares: list[Squares] = []
        self._changed: Ints | None = None
        anchor = region.nearest
        self._free = free = np.flatnonzero((region.high > region.low) | (anchor != region.centre))
        if not free.size or (cost is None and region.is_box):
            middle, half = middle_and_half(region.low, region.high)
            self.values = Values(middle)
            inputs = model.add_variables(len(free), -1.0, 1.0, name="input", labels=free)
            self.values.add(free, inputs, half[free])
            return
        rise, fall = (region.high - anchor)[free], (anchor - region.low)[free]
        self._up = model.add_variables(len(free), 0.0, (rise > 0) * 1.0, name="up", labels=free)
        self._down = model.add_variables(len(free), 0.0, (fall > 0) * 1.0, name="down", labels=free)
        self.values = Values(anchor)
        self.values.add(free, self._up, rise)
        self.values.add(free, self._down, -fall)
        self._base = (region.weights * np.abs(anchor - region.centre))[free]
        self._rise, self._fall = region.weights[free] * rise, region.weights[free] * fall
        cost = cost or Cost(False, None)
        if cost.count or region.l0 < len(free):
            self._encode_count(float(cost.count))
        radii: dict[Norm, float] = {"linf": inf, "l1": region.l1, "l2": region.l2, "l2sq": region.l2}
        if cost.norm == "l2sq":
            del radii["l2"]
        for norm, radius in radii.items():
            if norm == cost.norm or (radius < inf and norm != "l2sq"):
                self._encode_norm(norm, radius, priced=norm == cost.norm)

    def _encode_count(self, price: float) -> None:
        """up + down <= changed,   sum(changed) <= l0,   changed in {0, 1}."""
        model, free = self.model, self._free
        self._changed = changed = model.add_binaries(len(free), "changed", free)
        model.low[changed], model.cost[changed] = self._base > 0, price
        moves = [(self._up, 1.0), (self._down, 1.0)]
        model.add_rows([*moves, (changed, -1.0)], high=0.0, name="if_kept", labels=free)
        if self.region.l0 < len(free):
            total = (changed, np.ones((1, len(free))))
            model.add_rows([total], high=np.floor(self.region.l0), name="l0_ball")

    def _encode_norm(self, norm: Norm, radius: float, priced: bool) -> None:
        """With 0 <= share <= 1, and `unit` the largest norm that the region allows,

        linf: size <= unit * share                l1:   sum(size) <= unit * share
        l2:   |size|_2 <= unit * share            l2sq: |size|_2^2 <= unit^2 * share
        """
        model, free = self.model, self._free
        extent = self._base + np.maximum(self._rise, self._fall)
        unit = min(radius, float(np.linalg.norm(extent, {"linf": inf, "l1": 1}.get(norm, 2))))
        price = priced * unit ** (2 if norm == "l2sq" else 1)
        share = model.add_variables(1, 0.0, 1.0, price, name=f"{norm}_share")
        size = [(self._up, self._rise), (self._down, self._fall)]
        if norm == "linf":
            model.add_rows([*size, (share, -unit)], high=-self._base, name="linf", labels=free)
        elif norm == "l1":
            total = [(variables, factors[None]) for variables, factors in size]
            model.add_rows([*total, (share, -unit)], high=-self._base.sum(), name="l1")
        else:
            # Scaled so that a typical part is near 1, however many there are.
            root = len(free) ** 0.5
            parts = model.add_variables(len(free), 0.0, root, name="size", labels=free)
            terms = [*size, (parts, -unit / root)]
            model.add_rows(terms, -self._base, -self._base, name="sizing", labels=free)
            self.squares.append(Squares(model, norm, parts, share, squared=norm == "l2sq"))

    def name_inputs(self) -> None:
        """Add variables X_i that hold the inputs in their own units, for people who read a solution."""
        count = len(self.values.offset)
        x = self.values.through(sparse.eye_array(count, format="csr"), np.zeros(count))
        named = self.model.add_variables(count, self.region.low, self.region.high, name="X")
        self.model.add_rows([(named, 1.0), (x.variables, -x.matrix)], x.offset, x.offset, name="define_X")

    def point(self, solution: Floats) -> Floats:
        """The input that a solution stands for, with the solver's small trespasses taken back."""
        region, values = self.region, self.values
        step = np.bincount(values.owner, values.scale * solution[values.variables], len(values.offset))
        if self._changed is not None:
            step[self._free[solution[self._changed] < 0.5]] = 0.0
        step = np.clip(values.offset + step, region.low, region.high) - values.offset
        for order, radius in ((1, region.l1), (2, region.l2)):
            base = region.weights * (values.offset - region.centre)
            near, far = (float(np.linalg.norm(d, order)) for d in (base, base + region.weights * step))
            room = max(radius * (1 - INSIDE) - near, 0.0)
            if far - near > room:
                # A norm is convex, so it lies below this chord.
                step *= room / (far - near)
        point: Floats = np.clip(values.offset + step, region.low, region.high)
        return point
