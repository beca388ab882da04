"""Values that were found by measurement. They bear on speed and on the heuristics' luck, never on a proof.

Code reads each as `tuning.NAME` when it is used. To tune some of them for the time of minimal attacks, run

    python -m experiments tune --data DATA --values COVER,CONDITION_RATES.beta --networks 'mnist_fc3*'

The few small kernels whose modules import this one are compiled again after any change here.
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

FILLED_TILE_WORK = 3e7
"""Boxes are halved until they fill a tile, if the root's unstable ReLUs times its weights exceed this."""

CROWDED_BOX_SHARE = 1 / 16
"""Halving a box with many unstable ReLUs counts as this share of one of those halvings."""

# The root

MANY_UNSTABLE = 1000
"""With more unstable ReLUs than this after intervals, an attack is quicker than DeepPoly and goes first."""

ALPHA_STEPS = 20
ALPHA_RATES = {"alpha": 0.4, "momentum": 0.6, "decay": 0.2}
"""The ascent on the slopes at the root. `bounding.ascent.Rates` explains each rate."""

SHARED_ROOT_WORK, PARTS_OF_A_LAYER = 3e8, 6
"""Threads share the root's bounds if its unstable ReLUs, times its weights and the steps, are more than the
first value. They take each layer in so many parts."""

DEEP_LAYERS, NARROW_WIDTH = 12, 256
"""A circuit of more layers, with no more values in use at once, is first bounded by a forward pass.
Back-substitution through it is slow, and its bounds tend to explode."""

DEEP_UNSTABLE_SHARE = 0.06
"""If the forward pass leaves more than this share of the neurons unstable, DeepPoly runs too."""

ENERGY_UNSTABLE, ENERGY_WEIGHT = 100, 0.1
"""An energy cut is worth its row from this many unstable ReLUs, if its middle layer has this weight."""

# Structured circuits

WRITTEN_CONVOLUTIONS = 1_500_000
"""Up to this many multiply-adds, a network's convolutions are written out. At twice as many, that is 3 to 14
times as slow. At half as many, it is still slower on easy queries, but can be faster on hard ones."""

STRUCTURED_CHUNKS, CHUNK_BATCHES = 16, 32
"""Threads take a layer's bounds in about this many chunks, of at most so many batches of lanes."""

REMAINDER_WEIGHTS = 25_000_000
"""The most weights that are written out for a search, which takes about 100 bytes for each."""

BRIEF_ALPHA_STEPS, SLOPES_GAIN = 4, 0.05
"""All of a remainder's unstable ReLUs get an ascent of so many steps, if a full one narrows a sample of them
by this share."""

WIDE_INPUTS, WIDE_UNSTABLE, WIDE_STALL = 32, 1500, 0.9
"""A remainder with no more free inputs, and more unstable ReLUs, has its box halved. That goes on while a
half's margin lacks less than the third value times what it lacked in the whole."""

FORWARD_INPUTS, GENERATOR_BYTES = 0.08, 3e8
"""The forward pass is used with fewer free inputs than this share of the neurons. It is given up once its
generators take more memory than this."""

SUBSTITUTED_NEURONS = 3_000_000
"""Back-substitution takes up to 256 bytes a neuron in each thread. Past this many, intervals have to do."""

COVERING_ATTACKS = 4
"""Before a remainder is searched, up to this many attacks see to it that each disjunct has had a descent."""

HOPELESS_SHARE = 1e-6
"""A lower bound under this share of the best attack is not raised further. The time goes to attacks."""

FIRST_FALL, SCALE_RATIO, LEAST_SCALE = 8.0, 1.7, 1e-12
"""The first ball for DeepPoly is so many times smaller than the best attack, and each failure squares that.
The bisection ends once a ball that failed is within the second factor of one that was proved, or of the
third value times the best attack."""

# Boxes of few inputs

BOX_STEPS = 6
BOX_RATES = {"alpha": 0.4, "gamma": 0.3, "momentum": 0.5, "decay": 0.3}
"""The ascent on a box's margin. A conjunction of several margins takes twice as many steps."""

BOX_MARGIN_WEIGHT = 0.3
"""In choosing the input to halve, the margin's slopes count this much beside the unstable neurons'."""

# Conditioning

CONDITION_RATES = {
    "alpha": 0.24,
    "beta": 0.55,
    "gamma": 0.23,
    "share": 0.37,
    "beta_growth": 0.4,
    "gamma_growth": 0.22,
    "momentum": 0.35,
    "decay": 0.6,
    "longer": 1.25,
    "shorter": 0.58,
    "smoothing": 0.2,
}
"""The ascent on the bounds of a cell."""

WARM_STEPS, COLD_STEPS, MARGIN_STEPS = 7, 12, 12
"""Steps in a round where most targets have multipliers to start from, where most have none, and for the
batch that holds the margin."""

ROUNDS, GAP_STALL, MARGIN_STALL = 6, 0.05, 0.2
"""The most rounds in a row. They end early with one that closes less than both of these shares: of the
triangles' gaps, and of what the margin's bound still lacks."""

COVER, MOST_BATCHES = 0.925, 16
"""A round bounds the most promising ends of neurons, until they make up this share of all that is promised
or fill this many batches of lanes."""

FIRST_PROGRESS, LEAST_PROGRESS, PROGRESS_MEMORY = 0.05, 0.001, 0.55
"""An end is expected to move by a share of its range: at first this one, and always a little. After each
round the expectation keeps this weight beside what the end really did."""

FIRST_GAMMA = 0.36
"""The margin's multiplier in the Lagrangian of a new target, where all ranges are near 1."""

FEEDBACK = 13
"""A triangle's gap loosens the margin's bound directly, and also through the bounds of other neurons. The
second effect feeds on itself and can diverge, so it is capped at this many times what the margin lacks."""

CLIP_SHARE = 0.99
"""The inputs' box is cut down to where the margin can be met once that leaves less than this share of it."""

# Facets

FACET_ROUNDS, FACET_LEVELS = 12, 4
"""The most rounds of facets in a cell, and the levels of the tree between tries where none has paid."""

ROOT_FACET_STALL, FACET_STALL = 0.06, 0.2
"""A round of facets is the last if it closes less than this share of what the margin's bound lacks."""

FACET_SPAN, FACET_SHORT_ROW = 1.2, 60
"""A facet knows only the box of its sources. It is tried where z spans at most FACET_SPAN times its own
range on that box. A row of n weights is cheaper, and may span FACET_SHORT_ROW / n times that range more."""

FACET_GAIN = 0.025
"""New facets are added only if together they promise this share of what the margin's bound lacks."""

FIRST_SHARE, LATER_SHARE, IDLE_SHARE = 0.65, 0.3, 0.1
"""A new facet's multiplier beside a bare chord, and beside older facets. One that takes less than the
idle share is dropped, and none is added that promises less than that share of the mean gain."""

FACET_MIXING, FACET_TILT = 0.2, 0.15
"""The optimum lies near a corner, where many facets are equally tight. To break ties, the point at which they
are compared moves this far towards the other targets' optima, and then this far along the slopes."""

VERTICES_AT_ALL, VERTICES_FIRST = 40, 150
"""Under an L0 or L1 ball, facets from its vertices are used with more unstable ReLUs than the first value.
With more than the second, they are used from the start."""

VERTEX_LEAN = 10.0
"""In a facet from a ball's vertices, the line below a ReLU has the slope 1/2 plus this times the optimum's z,
as a share of its range."""

NESTED_GAP = 0.2
"""A ReLU among a neuron's sources is split into its pieces if it adds this share of the neuron's own gap."""

FACET_BISECTIONS, FACET_STEPS, FACET_RATE = 14, 24, 10.0
"""The bisections that find the slopes for two pieces, and the ascent that finds them for more."""

# Semidefinite bounds

LOW_RANK_RATES = {
    "first_pull": 0.3,
    "last_pull": 0.53,
    "momentum": 0.16,
    "inflation": 0.008,
    "least_curvature": 0.001,
    "least_input_pull": 0.015,
    "inertia": 0.05,
    "softness": 0.85,
    "least_softness": 0.04,
    "tilt": 0.35,
    "chord": 0.45,
    "parts": 1.35,
    "curvature_pace": 2.0,
    "largest_excess": 0.07,
    "stable": 0.65,
    "gamma": 0.5,
    "price": 0.24,
    "decay": 0.98,
    "brake": 0.27,
    "recovery": 0.01,
    "first_damping": 0.85,
    "caution": 0.15,
    "haste": 1.3,
    "settled": 0.004,
    "noise": 0.4,
    "averaged": 0.08,
}
"""The search for multipliers. `bounding.semidefinite.low_rank.Rates` explains each rate."""

FIRST_LOW_RANK_STEPS, LOW_RANK_STEPS = 100, 32
"""Steps for the margin from a random start, and for any bound from where it or the margin last ended."""

MARGIN_SHORTFALL, MARGIN_RETRIES, RETRY_STEPS = 0.3, 1, 128
"""If the margin's proof falls short of the search's estimate by this share of what it lacks, the search is
resumed up to this many times, for this many steps."""

LOW_RANK_GAMMA = 0.047
"""A new target starts with the γ at which what the margin lacks is worth this share of the target's range."""

INPUT_FACTORS = (1.0002, 1.001, 1.004, 1.015, 1.05, 1.15, 1.5, 3.0)
MENDING_FACTORS = (1.01, 1.03, 1.1, 1.3, 2.0, 4.0)
"""The factors on the terms of the inputs, and on those of a hidden layer, that a proof tries in turn."""

MULTIPLY_ADDS_A_SECOND, LOW_RANK_NEURON_COST, STAGE_SECONDS = 6e10, 80, 1.5e-4
"""For estimates of time: a core's speed in float32, a variable's own work in a step of the search, and the
fixed cost of a layer in a proof."""

SEMIDEFINITE_GAP_POWER, SEMIDEFINITE_EXCESS_POWER = 0.5, 0.5
"""The factors in the score of a neuron to split. See `Semidefinite.branching_neuron`."""

SEMIDEFINITE_PATIENCE, PATIENCE_GROWTH, SEMIDEFINITE_ROUNDS_AHEAD = 0.6, 8, 3.0
"""A disjunct's search tries semidefinite bounds once it has taken the first value times as long as a round of
them will, and the second times as long after each failure. It must have the third times as much left."""

TRUSTED_SHARE = 0.4
"""In judging what is left, a tree counts as at most this far done. Its easy parts tend to close first."""

PROBE_PATIENCE, PROBE_GAIN = 4.0, 0.1
"""Before that, they bound the margin alone after this many times what that will take. A round follows if the
margin then lacks less than this share of what it lacks by the linear bound."""

SEMIDEFINITE_DELAY = 0.12
"""Neither happens before this many seconds, unless they have helped with another disjunct."""

TRIAL_UNSTABLE, WASTED_SHARE = 20, 0.08
"""Both need more unstable ReLUs than this, and wait while failed trials make up this share of the time."""

SHARING_PATIENCE, SHARING_STEPS = 0.25, 50
"""Once they have helped, one pass on the root serves all disjuncts. It begins when the search has taken this
share of what the pass would. Each of its bounds takes so many steps."""

SHARING_ROOM, SHARING_ROOM_IN_ATTACK = 0.5, 0.135
"""Its estimate must be under this share of the time left. An attack needs that time for its lower bound."""

SHARING_WINDOW, SHARING_DECIDED = 60, 0.08
"""The pass is given up when, of the last so many neurons, it has decided less than this share."""

SEMIDEFINITE_RISE = 0.7
"""The search starts again with them if the try leaves less than this share of what the margin lacked."""

SEMIDEFINITE_GAIN, SEMIDEFINITE_UNSTABLE = 0.5, 50
"""A branch keeps to semidefinite bounds while its margin lacks less than this share of what it lacks by the
linear bound, and while it has more unstable ReLUs than this."""

SEMIDEFINITE_COVER, ROUND_SECONDS, MARGIN_EVERY = 0.9, 0.5, 32
"""A round bounds the most promising ends of neurons, until they make up this share of all that is promised
or take this long. It bounds the margin again after this many."""

SEMIDEFINITE_STALL = 0.15
"""A branch is split once a round closes less than this share of what its margin lacks, and of its gaps."""

SEMIDEFINITE_PROGRESS, SEMIDEFINITE_MEMORY = 0.2, 0.3
"""As FIRST_PROGRESS and PROGRESS_MEMORY."""

# Cells

NEURON_COST, FLAT_WORTH = 30, 3
"""A neuron's own work in a kernel, in multiply-adds. Substituting all linear neurons, as facets need, can
square the number of weights, and is given up where it would take this many times the work."""

REBUILD_SHARE, INPUTS_PER_NEURON = 0.75, 8
"""A cell's view is rebuilt once only this share of its unstable neurons and free inputs is left. This many
inputs count as one neuron."""

FEW_NEURONS, MANY_NEURONS, STALLS = 8, 150, 3
"""A cell's linear program is worth solving with few unstable neurons. It is with up to many too, once the
margin's bound has not risen for this many splits."""

FEW_SUPPORTS = 2000
"""Under an L0 ball with up to this many sets of changed inputs, those are chosen before the phases."""

SPLIT_SUPPORTS, LOCAL_SHARE = 50_000, 0.25
"""With up to this many such sets, the inputs are split in stretches from the start, if the first layer's
rows read less than this share of them."""

WIDTH_POWER, GAP_POWER, EXCESS_POWER, LEAST_EXCESS = 0.7, 0.3, 0.5, 0.06
"""The factors in the score of a neuron to split. See `search.branching.branching_neuron`."""

# Minimal attacks

RESTART_SHARE = 0.9
"""The root's bounds are worth computing again once the radius has shrunk to this share."""

FIRST_LOWER_SECONDS = 1.0
"""After this long a search stops briefly, to prove a first lower bound."""

SEARCH_CHECKS, NEAR_SHARE = (0.1, 0.2, 0.35, 0.5), 0.92
"""A search is checked at these shares of the time limit. If it has made no headway between two checks, the
lower bound is raised instead, until it is this share of the best attack."""

LEAST_HEADWAY, LEAST_PACE = 0.1, 0.3
"""Headway is closing this share of a disjunct or, where several were begun, this share of what is left."""

CLIMB_DOUBLING, LONGEST_CLIMB, LAST_CLIMB_DOUBLINGS = 0.1, 0.35, 2.8
"""The steps of the lower bound, as shares of the way to the best attack: one that doubles the time of a
proof, and the longest. A step is the last once the time left allows fewer doublings than the third value."""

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

HEAVY_WORK, STEEPNESS_WORK, POLISHED_WORK = 3e6, 5e9, 2e8
"""Multiply-adds. Past the first in a pass, even the smallest batches shrink. The second may go to the
slopes of the goal's rows. Past the third in a pass, no candidate is polished."""

HEAVY_ATTACK_SHARE = 0.5
"""In a heavy circuit, one attack of an exact search takes at most this share of the time that is left."""

LENGTHENINGS = (0.0, 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 1.0)
"""The shares by which a step in a heavy circuit is lengthened, until it is a witness."""

ROBUST_SHARE = 0.03
"""A large circuit is bounded before it is attacked, if one long step leaves this share of every margin."""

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

TEMPERATURES, ANNEALING_RATES = np.geomspace(0.8, 0.02, 30), np.geomspace(0.5, 0.12, 30)
"""The steps of annealing. It is left out of a first attack, which mostly needs none."""

RADIUS_GAIN, RADIUS_RATE = 10.0, 1.3
"""An annealed candidate's radius changes by up to the second value times the squared rate. It does so in full
where the margin is one part in the first value of what it is at the sample."""

TEMPERATURE_SPREAD, COOLED_RATES = 0.7, np.array([0.2, 0.15])
"""Each candidate's temperatures have a log-normal factor. The steps that then rank them have these rates."""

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

POLISH_PIVOTS = 3000
"""A program is given up after this many pivots. HiGHS can go on for ever with one, and hold up the search."""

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
