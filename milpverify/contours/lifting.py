"""A deformed contour as a linear function of a few features of its parameters.

    x = origin + basis @ features + residual

Each feature is a product of factors such as the scale or the cosine of the angle, so that its range
over a cell of parameters is known exactly. The residual is zero unless there is a perspective.
"""

from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from milpverify.allowances import DEFORMATION_ROUNDING
from milpverify.arrays import Floats
from milpverify.contours.deformations import Deformed, turn
from milpverify.contours.intervals import Interval
from milpverify.contours.layout import to_flat


class Factor(NamedTuple):
    """A parameter's `value`, its `step` from the reference, or the `cos` or `sin` of that step."""

    kind: Literal["value", "step", "cos", "sin"]
    parameter: int


Terms: TypeAlias = dict[tuple[Factor, ...], Floats]
"""Points [point, 2] by the product that multiplies them."""


class Lift:
    """The features about a `reference`, the vector of parameters near which boxes of them are tight."""

    def __init__(self, region: Deformed, reference: Floats) -> None:
        self.region, self.reference = region, reference
        self._index = {name: k for k, name in enumerate(region.ranges)}
        terms = self._affine_terms()
        constant = terms.pop(())
        self.products = list(terms)
        vectors = np.array(list(terms.values())).reshape(len(terms), *constant.shape)
        self.tilted = region.deformation.perspective not in (None, (0, 0))
        if self.tilted:
            constant, vectors = self._linearise_perspective(constant, vectors)
        self.origin, self.basis = to_flat(constant, region.layout), to_flat(vectors, region.layout).T

    @property
    def is_linear(self) -> bool:
        """Whether each feature is just one parameter, and nothing is left over."""
        single = all(len(product) == 1 and product[0].kind in ("value", "step") for product in self.products)
        return single and not self.tilted

    @cached_property
    def reach(self) -> Floats:
        """How far a unit of each feature moves a coordinate at most."""
        reach: Floats = np.abs(self.basis).max(axis=0)
        return reach

    def features(self, cells: Interval) -> Interval:
        """The range of each feature over each cell [cell, parameter]."""
        low, high = np.empty((2, len(cells.low), len(self.products)))
        factors = {factor: self._factor(factor, cells) for factor in set().union(*self.products)}
        for k, product in enumerate(self.products):
            feature = factors[product[0]]
            for factor in product[1:]:
                feature = feature * factors[factor]
            low[:, k], high[:, k] = feature.low, feature.high
        return Interval(low, high).widened(DEFORMATION_ROUNDING)

    def residual(self, features: Interval) -> Interval:
        """What the perspective adds to its linearisation L, per cell. Infinite where a pole may be near.

        With q the contour before it, p = q / d its image, d = 1 + g.q, and steps from the reference:

            residual = -(L * step(d) + p * step(g).step(q)) / (d + step(d))
        """
        if not self.tilted:
            return Interval(*np.zeros((2, len(features.low), len(self.origin))))
        linear = self._spread(features, self._vectors)
        both = (self._spread(features[:, :-2], self._untilted) * features[:, None, -2:]).total()
        change = self._spread(features, self._depth_slopes) + both
        depth = change + self._depth
        safe = depth.low > 0
        inverse = Interval(1 / np.where(safe, depth.high, 1), 1 / np.where(safe, depth.low, 1))
        excess = ((linear * change + both * self._image) * inverse).widened(DEFORMATION_ROUNDING)
        ends = (np.where(safe, -excess.high, -np.inf), np.where(safe, -excess.low, np.inf))
        return Interval(*(to_flat(end, self.region.layout) for end in ends))

    def _affine_terms(self) -> Terms:
        region = self.region
        terms: Terms = {(): region.points}
        bends = [name for name in region.ranges if name.startswith("bend")]
        for name, wave in zip(bends, region.waves, strict=True) if bends else ():
            self._add(terms, name, {(): wave[:, None] * region.normals})
        if "stretch" in self._index:
            self._add(terms, "stretch", {key: points * [1, 0] for key, points in terms.items()}, neutral=1)
        if "shear" in self._index:
            self._add(terms, "shear", {key: points[:, ::-1] * [1, 0] for key, points in terms.items()})
        if "scale" in region.free:
            terms = {(*key, Factor("value", self._index["scale"])): points for key, points in terms.items()}
        elif "scale" in self._index:
            terms = {key: points * self.reference[self._index["scale"]] for key, points in terms.items()}
        if "rotate" in self._index:
            terms = self._rotated(terms)
        terms.setdefault((), np.zeros_like(region.points))
        for name, direction in (("translate_x", [1.0, 0.0]), ("translate_y", [0.0, 1.0])):
            if name in self._index:
                self._add(terms, name, {(): np.zeros_like(region.points) + direction})
        return terms

    def _add(self, terms: Terms, name: str, effects: Terms, neutral: float = 0) -> None:
        """Add (parameter - neutral) * effects to the terms."""
        index = self._index[name]
        for key, effect in effects.items():
            terms[key] = terms[key] + (self.reference[index] - neutral) * effect
            if name in self.region.free and (not key or effect.any()):
                terms[*key, Factor("step", index)] = effect

    def _rotated(self, terms: Terms) -> Terms:
        index = self._index["rotate"]
        cos, sin = turn(self.reference[index])
        turned = {key: points @ np.array([[cos, sin], [-sin, cos]]) for key, points in terms.items()}
        if "rotate" not in self.region.free:
            return turned
        along = {(*key, Factor("cos", index)): points for key, points in turned.items()}
        return along | {
            (*key, Factor("sin", index)): points[:, ::-1] * [-1, 1] for key, points in turned.items()
        }

    def _linearise_perspective(self, constant: Floats, vectors: Floats) -> tuple[Floats, Floats]:
        """The origin and vectors of L = (step(q) - p * (g.step(q) + q.step(g))) / d, with g's last."""
        tilts = [self._index["perspective_x"], self._index["perspective_y"]]
        start = self.features(Interval(self.reference[None], self.reference[None])).middle[0]
        self.products += [(Factor("step", index),) for index in tilts]
        self._start, self._untilted = np.r_[start, 0, 0], vectors
        contour, tilt = constant + np.tensordot(start, vectors, 1), self.reference[tilts]
        self._depth = (1 + contour @ tilt)[:, None]
        self._image = contour / self._depth
        self._depth_slopes = np.concatenate([vectors @ tilt, contour.T])[..., None]
        steps = np.concatenate([vectors, np.zeros((2, *contour.shape))])
        self._vectors = (steps - self._image * self._depth_slopes) / self._depth
        return self._image - np.tensordot(self._start, self._vectors, 1), self._vectors

    def _spread(self, features: Interval, vectors: Floats) -> Interval:
        """The range [cell, point, axis] of the vectors weighted by the features' steps."""
        count, points, axes = vectors.shape
        flat = (features + -self._start[:count]) @ vectors.reshape(count, points * axes)
        return Interval(flat.low.reshape(-1, points, axes), flat.high.reshape(-1, points, axes))

    def _factor(self, factor: Factor, cells: Interval) -> Interval:
        value = cells[:, factor.parameter]
        step = value + -self.reference[factor.parameter]
        if factor.kind in ("value", "step"):
            return value if factor.kind == "value" else step
        wave = (step + (-90.0 if factor.kind == "sin" else 0.0)).cosine()
        return Interval(wave.low - DEFORMATION_ROUNDING, wave.high + DEFORMATION_ROUNDING)
