"""Summaries of the measured rows, as tables for people."""

from math import inf

import pandas as pd

from milpverify.records import Record

SOLVED = ("sat", "unsat", "optimal", "none")


def markdown(rows: list[Record]) -> str:
    """A table whose columns also line up as plain text."""
    header = list(rows[0]) if rows else []
    cells = [header, *([_cell(row[name]) for name in header] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    lines = (" | ".join(map(str.ljust, line, widths)) for line in cells)
    return "\n".join(f"| {line} |" for line in lines)


def _cell(value: object) -> str:
    if pd.isna(value):
        return "-"
    if isinstance(value, float):
        return f"{value:.0f}" if value >= 100 else f"{value:.3g}"
    return "".join(f"\\{letter}" if letter in "|<[`*\\" else letter for letter in str(value))


def percent(share: float) -> str | None:
    return None if pd.isna(share) else f"{100 * share:.1f}%"


def solved(rows: pd.DataFrame) -> pd.Series:
    return rows["status"].isin(SOLVED)


def tally(flags: pd.Series) -> str:
    return f"{flags.sum()}/{len(flags)}"


def median_seconds(rows: pd.DataFrame) -> float | str:
    """An unsolved query counts as slower than any solved one, so time-outs cannot flatter the median."""
    median = rows["seconds"].astype(float).where(solved(rows), inf).median()
    return "unsolved" if median == inf else median


def open_gap(rows: pd.DataFrame) -> str | None:
    """The median of 1 - lower / upper over the unsolved attacks. Without a witness the gap is all."""
    unsolved = rows[~solved(rows) & rows["lower"].notna()]
    return percent((1 - unsolved["lower"] / unsolved["upper"].astype(float).fillna(inf)).median())


def proved_share(rows: pd.DataFrame) -> float:
    """The median of lower / upper, where a solved attack counts as 1."""
    shares = rows["lower"].astype(float) / rows["upper"].astype(float).fillna(inf)
    return float(shares.mask(solved(rows), 1.0).fillna(0).median())


def published_table(table: pd.DataFrame) -> list[Record]:
    """Our rows beside the published ones. An attack of ours is larger if it is so by more than the gap."""
    rows, table = [], table[table["published_seconds"].notna() & (table["status"] != "misclassified")]
    for network, own in table.groupby("network", sort=False):
        closed = own["published_status"].isin(SOLVED)
        theirs, ours = own["published_upper"].astype(float), own["upper"].astype(float).fillna(inf)
        rows.append(
            {
                "network": network,
                "we solve": tally(solved(own)),
                "they solve": closed.sum() if own["published_status"].notna().any() else None,
            }
            | {"our median s": own["seconds"].median(), "their median s": own["published_seconds"].median()}
            | {"our total s": own["seconds"].sum(), "their total s": own["published_seconds"].sum()}
            | {"our attack is larger": tally((ours > theirs * (1 + 2e-4))[theirs.notna()])}
            | {"our attack over theirs": (ours / theirs).median()}
        )
    return rows


def benchmark_table(table: pd.DataFrame) -> list[Record]:
    """Totals count an unsolved instance at its limit. Ratios are to the first tool, where both solved."""
    table = table.assign(good=solved(table) & ~table["conflict"]).set_index("row")
    table["solve_seconds"] = table["solve_seconds"].astype(float).fillna(table["process_seconds"])
    first, rows = table[table["tool"] == table["tool"].iloc[0]], []
    for tool, own in table.groupby("tool", sort=False):
        both = own["good"] & first["good"]
        row = {"tool": tool, "solved": tally(own["good"]), "conflicts": own["conflict"].sum()}
        row["errors"] = (own["status"] == "error").sum()
        for name, column in (("solving", "solve_seconds"), ("process", "process_seconds")):
            row[f"{name} s"] = float(own[column].where(own["good"], own["limit"]).sum())
            row[f"{name} ratio"] = own[column][both].sum() / first[column][both].sum() if both.any() else None
        rows.append(row | {"both solved": both.sum(), "peak MB": own["memory_mb"].max()})
    return rows


def reach_table(table: pd.DataFrame) -> list[Record]:
    """Misclassified samples are left out. Ratios are to the first method, where both are optimal."""
    rows = []
    for (network, cost), part in table[table["status"] != "misclassified"].groupby(
        ["network", "cost"], sort=False
    ):
        part = part.set_index("row").astype({"seconds": float})
        first = part[part["method"] == part["method"].iloc[0]]
        for method, own in part.groupby("method", sort=False):
            both, known = solved(own) & solved(first), own[own["known"].notna()]
            ratio = own["seconds"][both].sum() / first["seconds"][both].sum() if both.any() else None
            rows.append(
                {"network": network, "cost": cost, "method": method, "optimal": tally(solved(own))}
                | {"median s": median_seconds(own), "total s": own["seconds"].sum(min_count=1)}
                | ({"ratio": ratio} if table["method"].nunique() > 1 else {})
                | {"share": proved_share(own)}
                | {"open gap": open_gap(own), "no witness": (own["upper"].isna() & ~solved(own)).sum()}
                | {"lower = 0": (own["lower"] == 0).sum(), "peak MB": own["memory_mb"].astype(float).max()}
                | {"known matched": tally(solved(known) & ~known["conflict"]) if len(known) else None}
                | {"conflicts": own["conflict"].sum()}
            )
    return rows


def witness_table(table: pd.DataFrame) -> list[Record]:
    """For each cost, how many of the witnesses that are no ties keep their class in each runtime."""
    rows = []
    for cost, own in [*table.groupby("cost", sort=False), ("all", table)]:
        clear = own[~own["tie"]]
        rows.append(
            {"cost": cost, "witnesses": len(own), "optimal": solved(own).sum(), "ties": own["tie"].sum()}
            | {name: tally(clear[name]) for name in ("onnxruntime", "pytorch", "float64")}
            | {"least margin": clear["margin"].min(), "median margin": clear["margin"].median()}
        )
    return rows
