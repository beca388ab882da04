# The root

MANY_UNSTABLE = 1000
"""With more unstable ReLUs than this after intervals, an attack is quicker than DeepPoly and goes first."""

ALPHA_STEPS = 20
ALPHA_RATES = {"alpha": 0.4, "momentum": 0.6, "decay": 0.2}
"""The ascent on the slopes at the root. `bounding.ascent.Rates` explains each rate."""

DEEP_LAYERS, NARROW_WIDTH = 12, 256
"""A circuit of more layers, with no more values in use at once, is first bounded by a forward pass.
Back-substitution through it is slow, and its bounds tend to explode."""

DEEP_UNSTABLE_SHARE = 0.06
"""If the forward pass leaves more than this share of the neurons unstable, DeepPoly runs too."""

ENERGY_UNSTABLE, ENERGY_WEIGHT = 100, 0.1
"""An energy cut is worth its row from this many unstable ReLUs, if its middle layer has this weight."""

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

NESTED_GAP = 0.2
"""A ReLU among a neuron's sources is split into its pieces if it adds this share of the neuron's own gap."""

FACET_BISECTIONS, FACET_STEPS, FACET_RATE = 14, 24, 10.0
"""The bisections that find the slopes for two pieces, and the ascent that finds them for more."""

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

WIDTH_POWER, GAP_POWER, EXCESS_POWER, LEAST_EXCESS = 0.7, 0.3, 0.5, 0.06
"""The factors in the score of a neuron to split. See `search.branching.branching_neuron`."""
