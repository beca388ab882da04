"""Seeded queries on random small DAGs, each with its exact answers.

MILPVERIFY_SEEDS=200 widens every test that uses them, and MILPVERIFY_SEEDS=37:38 picks out one seed.
"""

import os
from dataclasses import replace
from functools import cache, cached_property
from math import inf

import numpy as np

from milpverify.formats.onnx import load_network
from milpverify.network.heads import targeted, untargeted
from milpverify.properties import Conjunction
from milpverify.regions import COSTS, Region
from milpverify.witness.replay import make_problem, run
from tests.builders import random_dag
from tests.oracles import Oracle, pieces

SEEDS = range(*map(int, os.environ.get("MILPVERIFY_SEEDS", "7").split(":")))
SCALES = (1.0, 1e-5, 1e6, 1e-2, 1e3)
# How far float32 replay may move the boundary, in units of the inputs, which are of size one.
ROUNDING = 1e-5


class Scenario:
    """The seed sets the network's kind (mod 4) and scale (mod 5), the goal (mod 3), the region (mod 7)."""

    def __init__(self, seed):
        self.random, inputs = np.random.default_rng(seed), 4 if seed % 11 == 10 else 3
        self.network = load_network(random_dag(seed, SCALES[seed % 5], inputs))
        points = self.random.uniform(-1.5, 1.5, (300, inputs)).astype(np.float32).astype(float)
        self.region = self._region(seed % 7, points[0] / 2)
        self.goal = self._goal(seed % 3, points)
        self.least = cache(lambda name: self.oracle.least(COSTS[name]))

    def _region(self, kind, centre):
        region = Region.around(centre, -1.5, 1.5)
        if kind:
            region = replace(region, weights=10 ** self.random.uniform(-0.4, 0.4, len(centre)))
        if kind == 2:
            region.low[:], region.high[:] = centre - self.random.uniform(0, 2, (2, len(centre))) * [[1], [-1]]
        if kind == 3:
            region.low[1] = region.high[1] = centre[1]
        if kind == 4:
            region.low[0] = centre[0] + 0.125
        return {5: region.within("l1", 2.5), 6: region.within("l0", 2)}.get(kind, region)

    def _goal(self, kind, points):
        forward = self.network.circuit.forward
        scores, own = forward(np.clip(points, self.region.low, self.region.high)), forward(self.region.centre)
        label, classes = int(own.argmax()), scores.argmax(axis=1)
        if kind == 0 and (classes != label).any():
            return untargeted(self.network, label)
        if kind == 1 and (classes != label).any():
            return targeted(self.network, int(self.random.choice(classes[classes != label])))
        # An output passes a threshold, or another does so while the inputs lie in a half-space.
        extremes = scores[np.abs(scores - own).argmax(axis=0), np.arange(len(own))]
        rows = np.diag(np.where(extremes < own, 1.0, -1.0))
        offsets = np.maximum(0.6 * np.abs(extremes - own), 0.01 * np.abs(own).max()) - rows @ own
        normal = self.random.normal(size=len(points[0]))
        return (
            Conjunction(rows[:1], offsets[:1], np.array([True])),
            Conjunction(
                np.vstack([rows[1], 0 * rows[1]]),
                np.array([offsets[1], 0.2 - normal @ self.region.centre]),
                np.zeros(2, bool),
                np.vstack([0 * normal, normal]),
            ),
        )

    @cached_property
    def pieces(self):
        return pieces(self.network.graph, self.region.low - 1e-3, self.region.high + 1e-3)

    @cached_property
    def oracle(self):
        return Oracle(self.pieces, self.region, self.goal)

    def problem(self, region=None):
        return make_problem(self.network, region or self.region, self.goal)

    def balls(self):
        """For each kind of ball, a region just too small to hold a violation and one that holds one."""
        for norm in ("linf", "l1", "l2", "l0"):
            least = self.least(norm)
            if least == inf:
                yield self.region.within(norm, 2), False
            elif least > 0:
                yield self.region.within(norm, least - 1 if norm == "l0" else least * 0.98), False
                yield self.region.within(norm, least if norm == "l0" else least * 1.02), True

    def check_witness(self, witness, region=None):
        assert (witness == witness.astype(np.float32)).all()
        assert (region or self.region).contains(witness)
        assert any(conjunction.met(witness, run(self.network, witness)) for conjunction in self.goal)


scenario = cache(Scenario)
