"""One step of the search on a branch: tighten it, and then close it or split it."""

from dataclasses import replace
from math import comb, inf
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from milpverify import clock, tuning
from milpverify.activations import activation_of
from milpverify.arrays import Bools, Floats
from milpverify.bounding.balls import TINY
from milpverify.bounding.branch import Branch, Optimum
from milpverify.bounding.methods import tighten
from milpverify.bounding.program import product
from milpverify.bounding.relaxation import Bounds
from milpverify.bounding.root import Root
from milpverify.problem import Effort
from milpverify.reasons import Reason
from milpverify.regions import Region
from milpverify.search.frontier import Closed, Split, Step, Undecided
from milpverify.search.incumbent import Incumbent
from milpverify.search.schedule import branch_methods
from milpverify.search.trees import Tree

if TYPE_CHECKING:
    from milpverify.bounding.semidefinite.rounds import Semidefinite

STACK_BYTES = 100e6
"""What the waiting branches of one path may keep of their multipliers and facets, and as much of the rest."""

BYTES_PER_VARIABLE = 80
"""What that rest takes."""


class Start(NamedTuple):
    """A disjunct within bounds on the root's variables. Its branch is made when its turn comes."""

    disjunct: int
    bounds: Bounds


def open_disjuncts(root: Root) -> list[Start]:
    """The likeliest comes last."""
    margins = root.margin_bounds()
    return [Start(int(index), root.bounds) for index in np.argsort(-margins) if margins[index] < inf]


class Decision(NamedTuple):
    """New bounds for the input or neuron with this id, in the units of the root."""

    id: int
    low: float
    high: float


class TreeNode(NamedTuple):
    """The part of a branch in which the `pending` decisions hold. Siblings share the branch until their turn.

    `stalls` counts the splits since the margin's bound last rose. Deep in a large search, `anchor` is an
    ancestor from which the decisions in `path` lead here, so that a waiting node need keep nothing else.
    A node has a `tree` until semidefinite bounds have helped, and then `semidefinite` for as long as they do.
    """

    disjunct: int
    branch: Branch
    pending: tuple[Decision, ...] = ()
    depth: int = 0
    stalls: int = 0
    anchor: Branch | None = None
    path: tuple[Decision, ...] = ()
    tree: Tree | None = None
    semidefinite: "Semidefinite | None" = None

    @classmethod
    def first(cls, root: Root, start: Start) -> "TreeNode":
        margins = root.margins_of(np.arange(len(root.edges) - 1) == start.disjunct)
        return cls(start.disjunct, Branch.of(root.view, start.bounds, margins, root.balls))

    @property
    def is_covered(self) -> bool:
        """Whether the search has begun again from the top of the node's tree."""
        return self.tree is not None and self.tree.is_replaced

    def resumed(self) -> "TreeNode":
        """The node with a branch of its own, in which the pending decisions are made."""
        if not self.pending:
            return self
        ids, low, high = map(np.array, zip(*self.pending, strict=True))
        branch, semidefinite = self.branch.restricted(ids, Bounds(low, high)), self.semidefinite
        return self._replace(
            branch=branch, pending=(), semidefinite=semidefinite and semidefinite.for_child()
        )

    def children(self, variable: int) -> list["TreeNode"]:
        """A neuron's phases, or an input that stays, falls and rises.

        All but the last will wait. The deeper they lie, the less they keep meanwhile: first the multipliers
        and facets go, and then everything but the decisions since the anchor.
        """
        branch, view, anchor = self.branch, self.branch.view, self.anchor
        scale = branch.base.relaxation.scale[view.origin[variable]]
        low, high = (scale * ends[variable] for ends in branch.bounds)
        activation = activation_of(view.kinds.codes[variable])
        pieces = activation.pieces(low, high) if activation else [(0.0, 0.0), (low, -TINY), (TINY, high)]
        decisions = [Decision(int(branch.ids[variable]), *piece) for piece in pieces]
        path = self.path
        if anchor and not np.isin(view.origin, anchor.view.origin).all():
            anchor, path = None, ()  # Signs were restored, so the anchor lacks some of these neurons.
        if anchor is None and BYTES_PER_VARIABLE * view.size * self.depth > STACK_BYTES:
            anchor = branch
        lean = branch
        if anchor is None and branch.warm.nbytes * self.depth > STACK_BYTES:
            lean = replace(branch, warm=branch.warm.margin_only())
        children = []
        for decision in decisions:
            own = (*path, decision) if anchor else ()
            child = self._replace(pending=(decision,), depth=self.depth + 1, anchor=anchor, path=own)
            waits = decision is not decisions[-1]
            children.append(
                child._replace(branch=anchor or lean, pending=own or (decision,)) if waits else child
            )
        return children


def branching_neuron(branch: Branch, optimum: Optimum) -> int:
    """The unstable neuron with the highest score,  influence * width^a * gap^b * excess^c.

    Influence times gap is what its relaxation costs the margin. The excess is the share of that gap by which
    the optimum lies above the neuron's true value. The width counts since a split narrows all that follow.
    """
    view, gaps, (low, high) = branch.view, branch.gaps, branch.bounds
    true_values = view.kinds.values(product(view.rows, optimum.values) + view.program.bias)
    excess = (optimum.values - true_values).clip(0) / (gaps + 1e-300) + tuning.LEAST_EXCESS
    score = (optimum.influence + 1e-9) * (high - low) ** tuning.WIDTH_POWER * gaps**tuning.GAP_POWER
    return int(np.where(branch.unstable, np.nan_to_num(score * excess**tuning.EXCESS_POWER), -1).argmax())


def step_branch(root: Root, incumbent: Incumbent, region: Region, node: TreeNode) -> Step[TreeNode]:
    """Work on a resumed node within the region as it now is, or on its tree's top by semidefinite bounds."""
    settings, began = incumbent.settings, clock.now()
    if settings.semidefinite and settings.conditioning and not (node.tree or node.depth or node.semidefinite):
        tree = Tree(node.branch, incumbent.trials)
        if (settings.only_bounds or not settings.splitting) and tree.trial_seconds < inf:
            return _step(root, incumbent, region, node._replace(semidefinite=_semidefinite(node.branch)))
        node = node._replace(tree=tree)
        if step := _try_semidefinite(root, incumbent, region, node):
            return step
    step = _step(root, incumbent, region, node)
    if node.tree is None:
        return step
    node.tree.seconds += clock.now() - began
    node.tree.done += 0.5**node.depth * isinstance(step, Closed)
    is_open = not incumbent.settled and settings.remaining > 0
    return (is_open and _try_semidefinite(root, incumbent, region, node)) or step


def _semidefinite(branch: Branch) -> "Semidefinite":
    """Easy queries never come here, and so never load LAPACK or those kernels."""
    from milpverify.bounding.semidefinite.rounds import Semidefinite

    if branch.gains_by_halving:
        branch.halve_inputs()  # The base must not change under them later.
    return Semidefinite.of(branch)


def _try_semidefinite(
    root: Root, incumbent: Incumbent, region: Region, node: TreeNode
) -> Step[TreeNode] | None:
    """A step with semidefinite bounds on the top of a node's tree, if one is due and should replace it."""
    assert node.tree is not None
    if node.tree.is_replaced or not node.tree.in_trial.acquire(blocking=False):
        return None
    try:
        gain = node.tree.take_trial()
        return None if gain is None else _trial(root, incumbent, region, node.disjunct, node.tree, gain)
    finally:
        node.tree.in_trial.release()


def _trial(
    root: Root, incumbent: Incumbent, region: Region, disjunct: int, tree: Tree, gain: float
) -> Step[TreeNode] | None:
    top, before, began = tree.top.copy(), tree.top.margin_bound, clock.now()
    semidefinite = _semidefinite(top)
    _confine(top, root, region)
    step: Step[TreeNode] | None = None
    if evidence := tighten(top, [semidefinite.semidefinite_margin], incumbent.settings.deadline):
        step = Closed(evidence)
    elif gain == inf or semidefinite.is_ahead(top, gain):
        step = _step(root, incumbent, region, TreeNode(disjunct, top, semidefinite=semidefinite))
    enough = tuning.SEMIDEFINITE_RISE * before
    has_risen = max(top.margin_bound, semidefinite.margin_bound) > enough
    replaces = isinstance(step, Closed) or (isinstance(step, Split) and has_risen)
    was_ours = isinstance(step, Closed) and step.evidence.method == "semidefinite"
    helped = replaces and (was_ours or semidefinite.margin_bound > enough)
    tree.note_trial(replaces, helped, clock.now() - began)
    return step if replaces else None


def _step(root: Root, incumbent: Incumbent, region: Region, node: TreeNode) -> Step[TreeNode]:
    """Tighten a node, and split it. It comes back whole with a better witness, or while it narrows."""
    branch, semidefinite, settings = node.branch, node.semidefinite, incumbent.settings
    _confine(branch, root, region)
    inherited = branch.margin_bound
    methods = branch_methods(branch, incumbent, node.depth, node.stalls, semidefinite)
    if evidence := tighten(branch, methods, settings.deadline):
        return Closed(evidence)
    is_stalled = branch.margin_bound <= inherited and not semidefinite
    node = node._replace(stalls=(node.stalls + 1) % tuning.STALLS if is_stalled else 0)
    is_linear = not branch.unstable.any()
    is_narrowing = semidefinite is not None and semidefinite.is_narrowing and not is_linear
    if settings.only_bounds:
        goes_on = is_narrowing or settings.remaining <= 0
        return Split([node]) if goes_on else Undecided(Reason.TOO_LOOSE, settings.method)
    is_exact = is_linear or not (settings.splitting or is_narrowing)
    if _gives_witness(root, incumbent, node, is_exact) or is_narrowing or settings.remaining <= 0:
        return Split([node])
    if semidefinite and not semidefinite.is_ahead(branch, tuning.SEMIDEFINITE_GAIN):
        node = node._replace(semidefinite=None)
    if (variable := _variable_to_split(node, is_linear)) is not None:
        incumbent.count(Effort(splits=1))
        return Split(node.children(variable))
    if branch.point is None:
        return Undecided(Reason.SOLVER_FAILED, "HiGHS could not solve a cell")
    return Undecided(Reason.NO_REPLAY)


def _confine(branch: Branch, root: Root, region: Region) -> None:
    """Cut a branch down to a region that may have shrunk since it was made."""
    box, inputs, branch.balls = branch.box, branch.input_ids, root.frame.balls(region)
    low, high = root.frame.box(region)
    np.maximum(box.low, low[inputs], out=box.low)
    np.minimum(box.high, high[inputs], out=box.high)
    if branch.balls.l0 < inf and _spare_changes(branch) < 1:
        fixed = _may_change(branch)
        box.low[fixed] = box.high[fixed] = 0


def _may_change(branch: Branch) -> Bools:
    """The inputs that may change or stay."""
    low, high = branch.box
    return (low <= 0) & (high >= 0) & (low < high)


def _spare_changes(branch: Branch) -> int:
    """How many changes an L0 ball allows beyond those that the branch's box forces."""
    return int(branch.balls.l0) - int(((branch.box.low > 0) | (branch.box.high < 0)).sum())


def _gives_witness(root: Root, incumbent: Incumbent, node: TreeNode, is_exact: bool) -> bool:
    """Offer the relaxation's optimum for polishing, which is always worth it if nothing was relaxed."""
    branch, conjunction = node.branch, incumbent.problem.goal[node.disjunct]
    if branch.point is None:
        return False
    step: Floats = np.zeros(root.view.inputs)
    np.add.at(step, branch.input_ids, branch.point)
    point = root.frame.point(step)
    if is_exact:
        return incumbent.improve(point, conjunction)
    margins = root.circuit.forward(point)[root.edges[node.disjunct] : root.edges[node.disjunct + 1]]
    return incumbent.consider(point, conjunction, margins.max())


def _variable_to_split(node: TreeNode, is_linear: bool) -> int | None:
    """A neuron, or under an L0 ball an input that the optimum moves. None if nothing is left to split."""
    branch = node.branch
    assert branch.optimum is not None
    if branch.balls.l0 < inf:
        candidates = _may_change(branch)
        if is_linear and branch.point is not None and (moved := abs(branch.point) * candidates).any():
            return int(moved.argmax())
        count, spare = int(candidates.sum()), _spare_changes(branch)
        if not is_linear and 0 < spare < count and comb(count, spare) <= tuning.FEW_SUPPORTS:
            return int(((abs(branch.optimum.mean_values[: len(candidates)]) + 1e-9) * candidates).argmax())
    if is_linear:
        return None
    return (
        node.semidefinite.branching_neuron(branch)
        if node.semidefinite
        else branching_neuron(branch, branch.optimum)
    )
