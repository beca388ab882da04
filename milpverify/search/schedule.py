"""Which bounding method runs when. Each schedule is followed only for as long as its cell stays open."""

from collections.abc import Iterator
from math import inf
from typing import TYPE_CHECKING

from milpverify import tuning
from milpverify.bounding.branch import Branch
from milpverify.bounding.conditioning import beta_crown, conditioning
from milpverify.bounding.cutting import add_facets
from milpverify.bounding.forward import is_deep
from milpverify.bounding.methods import Method
from milpverify.bounding.root import (
    Root,
    alpha_crown,
    alpha_margins,
    brief_alpha_crown,
    deeppoly,
    energy_cut,
    forward_pass,
    intervals,
)
from milpverify.problem import Effort, Settings
from milpverify.search.incumbent import Incumbent
from milpverify.search.leaves import integer_program, linear_program

if TYPE_CHECKING:
    from milpverify.bounding.semidefinite.rounds import Semidefinite


def root_methods(root: Root, incumbent: Incumbent, will_halve: bool) -> Iterator[Method[Root]]:
    """Ever dearer methods up to `settings.bounds`, with an attack as soon as it is cheap beside the next."""
    dearest, exact = incumbent.settings.bounds, not incumbent.settings.only_bounds
    if root.circuit.error is not None:  # It remains of a structured circuit, which DeepPoly has bounded.
        yield intervals
        if dearest == "crown" and not will_halve:
            yield from _remainder_methods(root, incumbent) if exact else (alpha_margins, alpha_crown)
        return
    # Intervals are exact for each max, and cost little beside back-substitution through them.
    if dearest == "interval" or (root.circuit.rivals >= 0).any():
        yield intervals
        if exact and root.unstable.sum() > tuning.MANY_UNSTABLE:
            incumbent.attack()
    if dearest == "interval" or incumbent.settled:
        return
    if exact and dearest == "crown" and is_deep(root.circuit):
        yield forward_pass
        yield deeppoly if root.unstable.sum() > tuning.DEEP_UNSTABLE_SHARE * root.circuit.size else intervals
        if root.unstable.sum() > tuning.ENERGY_UNSTABLE:
            yield energy_cut
        return
    yield deeppoly
    if exact:
        incumbent.attack()
    # Where only the margins can gain, boxes and branches optimise α on a smaller circuit.
    if dearest == "crown" and not (will_halve or incumbent.settled or (exact and root.is_shallow)):
        yield alpha_crown


def _remainder_methods(root: Root, incumbent: Incumbent) -> Iterator[Method[Root]]:
    """Slopes for all neurons only where a sample gains much. A branch bounds just those that matter."""
    sample = root.last_unstable
    before = float((root.bounds.high - root.bounds.low)[sample].sum())
    yield alpha_margins
    incumbent.attack()
    after = float((root.bounds.high - root.bounds.low)[sample].sum())
    if after < (1 - tuning.SLOPES_GAIN) * before and not incumbent.settled:
        yield brief_alpha_crown
    incumbent.attack_every_disjunct()


def branch_methods(
    branch: Branch, incumbent: Incumbent, depth: int, stalls: int, semidefinite: "Semidefinite | None" = None
) -> Iterator[Method[Branch]]:
    """The kernel round any semidefinite bounds, then HiGHS if the branch is small or its margin stalls."""
    inherited, settings = branch.margin_bound, incumbent.settings
    if semidefinite and branch.unstable.any():
        if semidefinite.is_stale or branch.optimum is None:
            yield from _kernel_methods(branch, settings, depth)
        if semidefinite.is_stale:
            yield semidefinite.semidefinite_margin
        yield semidefinite.semidefinite_round
    yield from _kernel_methods(branch, settings, depth, may_halve=not (depth or semidefinite))
    if settings.only_bounds or (semidefinite and semidefinite.is_narrowing and branch.unstable.any()):
        return
    while not branch.unstable.any() and branch.restore_signs() and branch.unstable.any():
        yield from _kernel_methods(branch, settings, depth)
    unstable = int(branch.unstable.sum())
    is_stuck = branch.margin_bound <= inherited and stalls + 1 == tuning.STALLS
    affordable = tuning.MANY_NEURONS if is_stuck else tuning.FEW_NEURONS
    if unstable and not settings.splitting:
        incumbent.count(Effort(binaries=unstable))
        yield integer_program
    elif unstable <= (affordable if branch.balls.l2_squared == inf else 0):  # Tangents need all phases.
        if is_stuck:
            branch.restore_signs()
        yield linear_program


def _kernel_methods(
    branch: Branch, settings: Settings, depth: int, may_halve: bool = False
) -> Iterator[Method[Branch]]:
    """Conditioning, and rounds of facets. Halving the inputs lets those come from a ball's vertices too.

    Facets from vertices are long, so a small branch first tries without them.
    """
    if not settings.conditioning:
        yield beta_crown
        return
    worth_trying = len(branch.warm.facets.bias) > 0 or depth % tuning.FACET_LEVELS == 0
    yield conditioning
    may_halve = may_halve and branch.gains_by_halving
    if worth_trying and not (may_halve and branch.unstable.sum() > tuning.VERTICES_FIRST):
        yield from _facet_rounds(branch, settings, depth)
    if may_halve and branch.unstable.sum() > tuning.VERTICES_AT_ALL:
        branch.halve_inputs()
        yield conditioning
        yield from _facet_rounds(branch, settings, depth)


def _facet_rounds(branch: Branch, settings: Settings, depth: int) -> Iterator[Method[Branch]]:
    """Conditioning after each round of new facets, for as long as the margin's bound rises."""
    before, stall = -inf, tuning.FACET_STALL if depth else tuning.ROOT_FACET_STALL
    for _ in range(tuning.FACET_ROUNDS):
        if not (branch.margin_bound > (1 - stall) * before and settings.remaining > 0 and add_facets(branch)):
            return
        before = branch.margin_bound
        yield conditioning
