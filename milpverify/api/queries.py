"""A question about samples, checked once and then asked of each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from os import PathLike
from typing import Any

import numpy as np

from milpverify.api.indices import indices
from milpverify.api.options import BALLS, DEFORMATIONS, Options, option
from milpverify.arrays import Bools, Floats
from milpverify.contours.boxes import enclosing_box
from milpverify.contours.deformations import DEFORMATION_COSTS, Deformation, Deformed
from milpverify.contours.layout import Layout
from milpverify.errors import InputError
from milpverify.formats.tables import input_names, read_ranges, read_vector
from milpverify.network import heads
from milpverify.network.model import Network
from milpverify.properties import Conjunction, Goal
from milpverify.regions import COSTS, Region
from milpverify.wording import flag


@dataclass(frozen=True, eq=False)
class Query:
    """Certify a region round each sample or, with a `cost`, find the cheapest attack within it.

    Valid inputs lie in [low, high], and only those in `free` may change. `target` is a class's index,
    `margin` is by how much a class must win, and `conditions` are the texts of `--goal`. `maps_classes`
    asks for the class along one parameter.
    """

    network: Network
    cost: str | None
    balls: Mapping[Any, float]
    low: Floats
    high: Floats
    free: Bools
    weights: Floats
    target: int | None = None
    margin: float = 0.0
    conditions: tuple[str, ...] = ()
    deformation: Deformation = Deformation()
    box: bool = False
    layout: Layout | None = None
    maps_classes: bool = False
    _goals: dict[int | None, Goal] = field(default_factory=dict, repr=False)

    @property
    def deforms(self) -> bool:
        return bool(self.deformation) or self.cost in DEFORMATION_COSTS

    @property
    def parametric(self) -> bool:
        """Whether the search runs over a deformation's parameters, and not over the inputs."""
        return self.deforms and not self.box

    @property
    def ranged(self) -> bool:
        return bool(np.isfinite(self.low).any() or np.isfinite(self.high).any())

    @property
    def about_classes(self) -> bool:
        return self.target is not None or not self.conditions

    def goal(self, label: int | None) -> Goal:
        """The violation for a sample of this class, on the model's real outputs."""
        key = None if self.conditions or self.target is not None else label
        if key not in self._goals:
            self._goals[key] = self._state_goal(key)
        return self._goals[key]

    def _state_goal(self, label: int | None) -> Goal:
        if label is not None:
            return heads.untargeted(self.network, label, self.margin)
        goal = None if self.target is None else heads.targeted(self.network, self.target, self.margin)
        if not self.conditions and goal is not None:
            return goal
        from milpverify.formats.vnnlib import parse_goal

        stated = parse_goal(self.conditions, self.network.outputs)
        return stated if goal is None else tuple(both(a, b) for a in goal for b in stated)

    def region(self, x: Floats) -> Region:
        """The inputs to search round x, unless the query is `parametric`."""
        low, high = self._limits(x)
        balls = dict(self.balls)
        if self.deformation:
            jitter = balls.pop("linf", 0.0) / self.weights
            box_low, box_high = enclosing_box(x, self.layout or "xxyy", self.deformation)
            low = np.where(self.free, np.maximum(low, box_low - jitter), x)
            high = np.where(self.free, np.minimum(high, box_high + jitter), x)
        region = Region(x, low, high, self.weights)
        for norm, radius in balls.items():
            region = region.within(norm, radius)
        return region

    def deformed(self, x: Floats) -> Deformed:
        """The deformations of x to search, if the query is `parametric`."""
        jitter = self.balls["linf"] / self.weights if self.balls.get("linf") else 0.0
        return Deformed(x, self.layout or "xxyy", self.deformation, jitter, *self._limits(x))

    def _limits(self, x: Floats) -> tuple[Floats, Floats]:
        # Rounding can put a sample on the edge of the range just outside it.
        low, high = np.minimum(self.low, x), np.maximum(self.high, x)
        return np.where(self.free, low, x), np.where(self.free, high, x)


def both(a: Conjunction, b: Conjunction) -> Conjunction:
    """The conditions of a and of b together. Only a may mention the inputs."""
    clearance = np.concatenate([part.clearance + np.zeros(len(part.offset)) for part in (a, b)])
    inputs = None if a.inputs is None else np.pad(a.inputs, ((0, len(b.offset)), (0, 0)))
    outputs, offset = np.r_[a.outputs, b.outputs], np.r_[a.offset, b.offset]
    return Conjunction(outputs, offset, np.r_[a.strict, b.strict], inputs, clearance)


def make_query(
    network: Network, cost: str | None, options: Options, columns: Sequence[str] | None = None
) -> Query:
    """Check the `QueryOptions` against each other and the network. `plan` adds the layout later.

    Named weights and ranges are matched to the model's input names, or else to the samples' `columns`.
    """
    if cost is not None and cost not in COSTS and cost not in DEFORMATION_COSTS:
        raise InputError(f"--minimize {cost} is no cost; use {', '.join([*COSTS, *DEFORMATION_COSTS])}")
    size, names = network.inputs, input_names(network) or columns
    free = np.zeros(size, bool)
    free[indices("inputs", option(options, "inputs"), size)] = True
    query = Query(
        network,
        cost,
        {name: option(options, name) for name in BALLS if name in options},
        *read_ranges(option(options, "input_range"), size, names),
        free,
        _weights(option(options, "weights"), size, names),
        target=heads.class_index(network, options["target"]) if "target" in options else None,
        margin=option(options, "margin"),
        conditions=option(options, "goal"),
        deformation=Deformation(**{name: options.get(name) for name in DEFORMATIONS}),
        box=bool(options.get("box")),
    )
    _check_deformation(query)
    _check_balls(query)
    _check_goal(query)
    heads.lower_goal(network, query.goal(0))
    return query


def _check_goal(query: Query) -> None:
    network, source = query.network, query.network.source
    if query.margin and not query.about_classes:
        raise InputError("--margin is between classes, so with --goal it needs --target")
    if query.conditions and source and not source.chosen and len(source.outputs) > 1:
        scores, first = network.tensors[0].name, source.outputs[0]
        if scores != first:
            raise InputError(
                f"in --goal, Y could mean {first!r}, the first output of {network.name}, or its scores "
                f"{scores!r}: choose with --output"
            )


def _check_deformation(query: Query) -> None:
    if query.box and query.cost in DEFORMATION_COSTS:
        raise InputError(f"--minimize {query.cost} measures the deformation itself, so it cannot take --box")
    if query.box and not query.deformation:
        raise InputError("--box encloses a deformation, but none is given: add one such as --rotate -3:3")
    if query.parametric:
        unfit = [flag(name) for name in query.balls if name != "linf"] + ["--inputs"] * (not query.free.all())
        if unfit:
            raise InputError(f"{unfit[0]} cannot restrict a deformation itself, only its box: add --box")


def _check_balls(query: Query) -> None:
    if query.cost is None and not query.balls and not query.deformation:
        raise InputError("certify needs a region: --linf R, --l1 R, --l2 R, --l0 K or a deformation")
    if query.balls.get("l0", 0) % 1:
        raise InputError(f"--l0 counts inputs, so it must be a whole number, not {query.balls['l0']:g}")
    counted = query.cost in COSTS and COSTS[query.cost].count
    ranged = np.isfinite(query.low[query.free]).all() and np.isfinite(query.high[query.free]).all()
    enclosed = bool(query.deformation) or set(query.balls) - {"l0"}
    if (counted or "l0" in query.balls) and not (ranged or enclosed):
        asked = f"--minimize {query.cost}" if counted else "--l0"
        raise InputError(f"{asked} needs a finite --input-range LOW:HIGH, to bound the inputs that change")


def _weights(value: Any, size: int, names: Sequence[str] | None) -> Floats:
    weights = read_vector(value, size, names)
    for index in np.flatnonzero(~((weights > 0) & (weights < inf))):
        source = value if isinstance(value, str | PathLike) else "--weights"
        raise InputError(
            f"{source}: input {index} has the weight {weights[index]:g}; it must be above 0 and finite"
        )
    return weights
