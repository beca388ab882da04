"""The sections of the results page that set our tables beside what the two papers report."""

import numpy as np
import pandas as pd

from experiments.data import ARCHITECTURES
from experiments.tables import markdown, median_seconds, open_gap, percent, solved, tally

PAPER_ACCURACY = {
    "mnist": dict(zip(ARCHITECTURES, (94.03, 93.97, 93.96, 92.4, 93.7, 85.7, 94.66), strict=True)),
    "mpeg7": dict(zip(ARCHITECTURES, (61.42, 65.23, 66.19, 70, 70.5, 74.5, 73.8), strict=True)),
}
"""Table 2 of the contour paper, in percent."""

BOX, EXACT = "box, DeepPoly", "deformation, exact"


def contours(table: pd.DataFrame) -> str:
    every, boxed = (table[table["scope"] == scope] for scope in ("all", "boxed"))
    return f"""\
Khalsi, Mziou Sallami, Smati and Ghorbel, *ContourVerifier* (ICAART 2022), enclose a rotated or shifted
contour in a box and run DeepPoly on it, for 500 MNIST and 100 MPEG-7 contours. Robustness is the share of
correctly classified contours that are verified. The contours here are traced from the MNIST digits (LeCun,
Cortes and Burges) and MPEG-7 CE-Shape-1 (Latecki, Lakämper and Eckhardt), and keep their labels.

Accuracy, and robustness in the first interval: a rotation of 0° to 3°, and a shift in x of 0 to 0.01.

{markdown(_first_intervals(every))}

![Accuracy beside robustness](contours_accuracy.png)

![Robustness in each interval](contours_all.png)

What DeepPoly fails to verify has three causes: its own relaxation, the corners of the box that no
deformation reaches, and real misclassification. Solving the box exactly parts them. These are the shares
over all networks and intervals, on the contours for which all three ways ran. In the figure, a
shaded band is what the time-out left undecided.

{markdown(_three_ways(boxed))}

![The three ways on the same contours](contours_boxed.png)

The paper's findings, and ours by its method and exactly, from the mean over all intervals:

{markdown(_findings(every))}

The figures are not expected to coincide. The paper gives neither weights nor filter sizes, so these are
other networks of the same seven kinds, on contours that were traced anew. Our boxes include the extreme
points of each arc, where the paper samples 100 segments. And its method measures how tight DeepPoly is on a
network as much as how robust the network is, so a ranking by it can differ from the exact one."""


def _first_intervals(table: pd.DataFrame) -> list[dict]:
    rows = []
    for (dataset, kind), own in table[table["start"] == 0].groupby(["dataset", "network"], sort=False):
        row = {"network": f"{dataset}_{kind}", "contours": own["contours"].max()}
        row["accuracy"] = percent(own["accuracy"].max())
        row["in the paper"] = percent(PAPER_ACCURACY.get(dataset, {}).get(kind, np.nan) / 100)
        shares = own.set_index(["deformation", "way"])["robustness"]
        for move, name in (("rotate", "rotation"), ("translate_x", "shift")):
            row[f"{name}: box"], row[f"{name}: exact"] = (
                percent(shares[move, BOX]),
                percent(shares[move, EXACT]),
            )
        rows.append(row)
    return rows


def _three_ways(table: pd.DataFrame) -> list[dict]:
    rows = []
    for (dataset, move), part in table.groupby(["dataset", "deformation"]):
        for way in (BOX, "box, exact", EXACT):
            own = part[part["way"] == way]
            correct = (own["contours"] - own["misclassified"]).sum() or np.nan
            row = {"data": dataset, "deformation": move, "way": way, "contours": own["contours"].max()}
            row |= {
                status: percent(own[status].sum() / correct) for status in ("holds", "violated", "unknown")
            }
            rows.append(row | {"mean ms": 1000 * own["seconds"].sum() / correct})
    return rows


def _findings(table: pd.DataFrame) -> list[dict]:
    def ours(rows: pd.DataFrame, describe) -> dict:
        parts = {way: rows[rows["way"] == way].dropna(subset="robustness") for way in (BOX, EXACT)}
        return {way: describe(part) if len(part) else None for way, part in parts.items()}

    def extreme(pick):
        def describe(rows: pd.DataFrame) -> str:
            means = rows.groupby("network", sort=False)["robustness"].mean()
            tied = means.index[means == pick(means)]
            return f"{', '.join(tied) if len(tied) < len(means) else 'all alike'} ({percent(pick(means))})"

        return describe

    def mean(rows: pd.DataFrame) -> str | None:
        return percent(rows["robustness"].mean())

    def by_kind(rows: pd.DataFrame) -> str:
        dense = rows["network"].str.startswith("fc")
        return f"{mean(rows[~dense]) or '-'} against {mean(rows[dense]) or '-'}"

    mnist, mpeg7 = (table[table["dataset"] == dataset] for dataset in ("mnist", "mpeg7"))
    rotated = mnist[mnist["deformation"] == "rotate"]
    quoted = rotated[(rotated["network"] == "fc6x100") & (rotated["start"] == 0)]
    findings = (
        ("mnist_fc6x100 from 0° to 3°", "8.14%", ours(quoted, mean)),
        ("most robust on MNIST", "conv1", ours(mnist, extreme(max))),
        ("least robust to rotation on MNIST", "fc6x100, fc3x150", ours(rotated, extreme(min))),
        ("most robust on MPEG-7", "conv2pool", ours(mpeg7, extreme(max))),
        ("least robust on MPEG-7", "fc6x100", ours(mpeg7, extreme(min))),
        ("convolutional against dense", "convolutional is higher", ours(table, by_kind)),
    )
    return [{"finding": name, "paper": paper, **measured} for name, paper, measured in findings]


def attacks(table: pd.DataFrame) -> str:
    sizes = [
        {"family": family, "width": width, "depth": depth, "classes": own["classes"].max()}
        | {"unstable": own["unstable"].median()}
        | {
            f"{cost}: {name}": value
            for cost, rows in own.groupby("cost")
            for name, value in _effort(rows).items()
        }
        for (family, width, depth), own in table.groupby(["family", "width", "depth"])
    ]
    objectives = [
        {"family": family, "width": width, "cost": cost, "witnesses": tally(own["upper"].notna())}
        | {
            "optimal": tally(solved(own)),
            "mean TPC": own["tpc"].mean(),
            "mean PPI": percent(own["ppi"].mean() / 100),
        }
        | {"slowest solved s": own["seconds"][solved(own)].max(), "time grows as depth to the": _growth(own)}
        for (family, width, cost), own in table.groupby(["family", "width", "cost"])
    ]
    return f"""\
Ibn-Khedher, Ibn Khedher and Hadji, *Mathematical Programming Approach for Adversarial Attack Modelling*
(ICAART 2021), minimise the number of changed inputs plus a linear or a Euclidean distance: `count+l1` and
`count+l2`. With CPLEX, on networks 10 and 20 wide and 50 to 500 deep, they report under 40% of inputs
changed (PPI) for the first and 60% for the second, a slightly lower total perturbation cost (TPC) for the
first, and a mean time that is linear in depth and at worst under a minute.

They give no weights, so three families stand in. `random` has orthogonal layers and a fitted head, `trained`
was trained, and `seeded` is generated as by `milpverify scaling`, with only the share `switching` of its
ReLUs able to switch. All take principal components of digit contours, in [0, 1].

{markdown(objectives)}

TPC and PPI are those of the best attack found, so they are upper bounds where a query stayed open. The growth
is the slope of log median time on log depth, and is given only where the median is known at every depth.

![TPC, PPI and time against depth](attacks.png)

`classes` is how many a network predicts on the samples; one that predicts a single class is left out.
`unstable` is the median count of unstable ReLUs, and the gap is the median of 1 − lower/upper where open.

{markdown(sizes)}

Two things limit the comparison. First, TPC is the linear objective itself, so at their optima the linear
attack cannot cost more than the quadratic one. Both charge 1 for each changed input, and no input moves
by more than 1, so the count dominates both and leaves little room for their PPI to differ; the paper does not
write out its quadratic objective, and one that weighed the count less would change more inputs. Second, time
depends on how many ReLUs can switch, which the paper does not state. Where none can, the binaries only choose
inputs and the model's size is linear in depth. The paper also bounds an output by a constant, where these
attacks change the class."""


def _effort(rows: pd.DataFrame) -> dict:
    return {"optimal": tally(solved(rows)), "median s": median_seconds(rows), "gap": open_gap(rows)}


def _growth(rows: pd.DataFrame) -> float | None:
    medians = {depth: median_seconds(own) for depth, own in rows.groupby("depth")}
    if len(medians) < 2 or "unsolved" in medians.values():
        return None
    return round(np.polyfit(np.log(list(medians)), np.log(list(medians.values())), 1)[0], 1)
