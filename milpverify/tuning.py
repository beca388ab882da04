"""Values that were found by measurement. They bear on speed and on the heuristics' luck, never on a proof.

Code reads each as `tuning.NAME` when it is used, so that an experiment can change it. A module that defines a
kernel must not import this one, or every change here would compile that kernel again.
"""

import numpy as np

# The exact search

SOLO_SECONDS = 0.03
"""Further threads join a search after this long, since most searches are over by then."""

ATTACK_SHARE = 0.08
"""The share of the time so far that may go to further heuristic attacks."""

ATTACK_DOUBLINGS = 6
"""Each of those attacks makes twice the effort of the last, up to this many times."""

POLISH_SHARE = 0.08
"""The share of the time so far that may go to polishing the points that cells suggest."""

FORGET = 1.1
"""Only a point with the lowest margin of late is polished. That record fades by this factor per point."""

HALVED_INPUTS = 8
"""Up to this many inputs, splitting the inputs beats splitting the neurons."""

BOX_PATIENCE = 12
"""A box with few unstable ReLUs is halved this many times, and then its neurons are split instead."""

CROWDED_BOX_SHARE = 1 / 16
"""Halving a box with many unstable ReLUs counts as this share of one of those halvings."""

# Minimal attacks

RESTART_SHARE = 0.9
"""The root's bounds are worth computing again once the radius has shrunk to this share."""

FIRST_LOWER_SECONDS = 1.0
"""After this long a search stops briefly, to prove a first lower bound."""

LAST_LOWER_SHARE = 0.15
"""The share of the time limit that goes to raising the lower bound of a search that will not finish."""

FIRST_RADIUS = 0.01
"""In an unbounded region with no known attack, the first ball is this share of the sample's largest input."""

GROWTH = 4.0
"""The factor between one ball and the next, while the scale of the minimum is unknown."""

# The `milp` method and HiGHS

MILP_GROWTH = 1.5
"""The factor after a ball that was proved. The last model is that much too wide, which loosens its big-Ms."""

MILP_RESTART_SHARE = 0.8
"""A witness that costs this share of the last one is worth new bounds and a new model."""

MILP_RESERVE = 0.03
"""The share of the time that is kept for making a witness of the solver's last point."""

AUDIT_OPEN_CELLS = 20
"""One undecided cell of an audit rules out a proof. After this many, it stops seeking a witness too."""

SMALL_LP = 200_000
"""Up to this many non-zeros, presolving a linear program takes longer than it saves."""

# Deformations

LONGEST_TURN = 30.0
"""A rotation is traced this many degrees at a time. Most minimal rotations lie within the first stretch."""

REACH_GROWTH = 32
"""The factor between one searched part of an unlimited range and the next."""

CELL_BATCH = 128
"""Cells of parameters are bounded this many at a time."""

HAND_OFF_BATCH = 32
"""The batch is smaller where single cells may be handed to the ordinary search."""

SMALL_CELL_BATCH = 16
"""Bounding fewer cells than this costs nearly as much, so they are halved again first."""

SLICES = 8
"""To trim a cell, the range of each parameter is cut into this many slices."""

MOST_BENDS = 6
"""With more bending weights than this, splitting them loses to splitting neurons."""

WORTH_SPLITTING = 0.15
"""A cell is handed off once its splittable parameters have less than this share of the influence on it."""

SPLIT_FLOOR = 0.05
"""A parameter's share of a cell's size counts this much towards splitting it, beside its influence."""

COSTED_SPLIT_FLOOR = 0.2
"""It counts this much more if the cost depends on the parameter."""

RETREATS = np.geomspace(2.0**-16, 1, 33)
"""Each new witness is tried again at these shares of the way towards the identity."""

# Ranges of outputs

RANGE_PROBES = 3
"""After each better value of an output, the interval that is left is halved this many times."""

RANGE_PROBE_SECONDS = 0.02
"""The time limit of each of those searches."""

# All heuristics. A rate is the share of the way that a step moves towards its linearised optimum.

HEURISTIC_EFFORT = 4
"""The effort of `--method heuristic`, where the first attack of an exact search makes an effort of 1."""

CHEAP_WORK = 80_000
"""Up to this many multiply-adds, a pass costs no more than its NumPy calls. Beyond that, batches shrink."""

SAMPLED_INPUTS = 32
"""Up to this many inputs, random points cover enough of the region to be worth trying from the start."""

RANDOM_STEPS = 256
"""How many random points a search for a minimum tries at a time."""

RIVALS = 16
"""The number of disjuncts that get a first look, for each unit of effort."""

SOFTNESS = 0.03
"""Rows of a conjunction share the gradient if their margins differ by less than this share of the step."""

EXPLORING_RATES = (1.0, 0.6, 0.5)
"""The rates of the long steps down leaky gradients with which a restart begins."""

NEWTON_STEPS = 5
"""The best move in a box is found by Newton steps. Each saturates more inputs, and these leave few."""

# The heuristic for any violation

DESCENT_BATCH = 24
"""The number of candidates that descend together."""

DESCENT_SAMPLES = 1024
"""With few inputs, further candidates are chosen from this many random points."""

DESCENT_STAGES = ((1.0, np.geomspace(0.6, 0.25, 5)), (0.3, np.geomspace(0.25, 0.02, 16)))
"""For each stage, the share of the candidates that it carries on and the rates of its steps."""

NEAR_MISS = 0.01
"""A descent that leaves less than this share of the margin is worth a polish. Later turns are less choosy."""

NEAR_MISS_OF_FEW = 0.05
"""The same with few inputs, where a polish is cheap and descents settle less well."""

# The heuristic for the least norm

TURNS = 2
"""Batches of restarts, for each unit of effort."""

NEAREST_BATCH = 40
"""The number of candidates that set out in each turn."""

FIRST_LOOK = np.array([1, 0.6, 0.5, 0.4])
"""The rates of the steps that rank the disjuncts."""

NEAREST_STAGES = (
    (1.0, np.geomspace(0.6, 0.3, 6)),
    (0.5, np.geomspace(0.35, 0.15, 8)),
    (0.2, np.geomspace(0.2, 0.02, 18)),
)
"""For each stage, the share of the candidates that it carries on and the rates of its steps."""

OVERSHOOT = 1.002
"""A step aims this many times as far as the linearised boundary, so that some of its points really cross."""

ESTIMATE_ERROR = 2e-3
"""A settled candidate's estimated cost is within about this share of what polishing makes of it."""

# The heuristic for the fewest changed inputs

BEAM = 16
"""The number of steps that the beam search carries on."""

BRANCHES = 6
"""The number of inputs that it tries adding to each."""

KEPT_PER_SIZE = 6
"""The number of candidates that the pool keeps for each size of support."""

SWAPS = 8
"""Rounds of swapping inputs in and out of supports, for each unit of effort."""

MUTANTS = 48
"""The number of new supports in each round."""

RETARGETED_SHARE = 0.2
"""The share of them that aim at another disjunct than their parent did."""

LEAKY_SHARE = 0.4
"""The share of them that choose their new inputs by a leaky gradient."""

SETTLING_RATES = np.array([1.0, 0.7, 0.4, 0.0])
"""The rates at which the values on a new support settle."""

REFINING_RATES = np.geomspace(0.4, 0.05, 10)
"""The rates at which those of the best supports are refined."""

SUPPORT_NEAR_MISS = 0.05
"""A support that leaves less than this share of the margin may still cross once it is polished."""

# The polish

WALL_PROBES = 6
"""The steepness of all of a pattern's walls is estimated from this many random directions."""

FIRST_WALLS = 12
"""A program starts with this many of the nearest walls. Few walls of a pattern ever bind."""

MORE_WALLS = 32
"""After each solve it gains at most this many of the walls that its optimum is beyond."""

FIRST_CROSSINGS = 3
"""After crossing this many walls one program at a time, first-order steps get on faster."""

SHORTCUT_RATES = np.geomspace(0.4, 0.02, 24)
"""The rates of those steps."""

RIDGES = 12
"""The number of ridges that are weighed at a time."""

LEAPS = 4
"""The most ridges that one polish crosses."""

TANGENT_WORK = 400
"""The most tangents to a ball, times the number of inputs. They converge only in few dimensions."""

PINNING_GUESSES = 10
"""Guesses at the inputs that an L2 optimum has at an end of their range. Three or four mostly suffice."""
