"""The report's HTML. Everything that comes from a file passes through `escape`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from math import inf
from pathlib import PureWindowsPath

from milpverify.records import UNDECIDED, Record, summarise
from milpverify.runs.report.charts import Chart, charts
from milpverify.runs.report.pictures import data_url, picture
from milpverify.runs.report.stored import StoredRun

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>milpverify report</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1c1c1c; background: #fff;
       max-width: 72rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word; }
h2 { margin-top: 2.2rem; padding-bottom: .2rem; border-bottom: 1px solid #ccc; }
h3 { margin-bottom: .3rem; font-size: 1rem; }
p, figcaption { color: #555; font-size: .88rem; }
figure { margin: 0; break-inside: avoid; }
summary { cursor: pointer; margin-top: .7rem; }
.table { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .3rem 1.2rem .3rem 0; border-bottom: 1px solid #e6e6e6;
         text-align: left; vertical-align: top; }
.charts { display: grid; gap: .5rem 2rem;
          grid-template-columns: repeat(auto-fill, minmax(min(28rem, 100%), 1fr)); }
.charts img { width: 100%; }
.gallery { display: grid; gap: 1rem; grid-template-columns: repeat(auto-fill, minmax(10rem, 1fr)); }
.gallery:has(.pixels) { grid-template-columns: repeat(auto-fill, minmax(16rem, 1fr)); }
.gallery figcaption { text-align: center; }
.sample { fill: none; stroke: #8c8c8c; stroke-width: 2.5; stroke-linejoin: round; }
.attack { fill: none; stroke: #d55e00; stroke-width: 1.2; stroke-linejoin: round; }
circle { fill: #d55e00; }
.pixels { display: flex; gap: 3px; color: #777; font-size: .75rem; text-align: center; }
.pixels span { flex: 1; }
.pixels img { display: block; width: 100%; image-rendering: pixelated; }
</style>
<h1>milpverify report</h1>"""


def render(runs: Sequence[StoredRun]) -> str:
    parts = [_HEAD, _overview(runs), *_comparison(runs)]
    parts += ['<div class="charts">', *map(_chart, charts(runs)), "</div>"]
    for run in runs:
        parts += [f"<h2>{escape(run.name)}</h2>", *_networks(run), *_gallery(run)]
        parts += [*_undecided(run), _provenance(run)]
    return "\n".join(parts) + "\n</html>\n"


def _overview(runs: Sequence[StoredRun]) -> str:
    rows = []
    for run in runs:
        network = PureWindowsPath(str(run.first["network"].get("name") or "")).name  # splits at / and \\
        rows.append({"run": run.name, "network": network, "query": _command(run)} | run.summary.figures())
    return _table(rows)


def _comparison(runs: Sequence[StoredRun]) -> Iterator[str]:
    """Each run against the first that asked the same question."""
    rows = []
    for run in runs:
        other = next(other for other in runs if other.question == run.question)
        if other is run:
            continue
        both = run.solved.keys() & other.solved.keys()
        ours, theirs = (sum(each.solved[task][1] for task in both) for each in (run, other))
        rows.append(
            {
                "run": run.name,
                "against": other.name,
                "both solved": len(both),
                "answers that differ": sum(run.solved[task][0] != other.solved[task][0] for task in both),
                "only this solved": len(run.solved) - len(both),
                "only the other": len(other.solved) - len(both),
                "time where both solved": f"{ours:.2f} s against {theirs:.2f} s",
            }
        )
    if rows:
        yield "<h3>Runs that ask the same question</h3>"
        yield _table(rows)


def _chart(chart: Chart) -> str:
    source, title = data_url("image/svg+xml", chart.svg), escape(chart.title)
    name = "-".join(re.findall(r"[a-z0-9]+", chart.title.lower().replace("∞", "inf")))
    return (
        f'<figure><h3>{title}</h3><img alt="{title}" src="{source}"><figcaption>{escape(chart.caption)} '
        f'<a download="{name}.svg" href="{source}">Save as SVG</a></figcaption></figure>'
    )


def _networks(run: StoredRun) -> Iterator[str]:
    """For a `scaling` run, the table that the command prints."""
    rows = summarise(run.solves)
    for row in rows:
        for name in ("median", "worst"):
            seconds = row.pop(name)
            row[f"{name} s"] = f"{seconds:.3f}" if seconds < inf else "unsolved"
    if rows:
        yield _table(rows)


def _gallery(run: StoredRun) -> Iterator[str]:
    if not run.attacks:
        return
    network = run.first["network"]
    shape, layout = network.get("shape") or (), network.get("layout")
    pictures = [picture(row["sample"], row["witness"], shape, layout) for row in run.attacks]
    key = "The change is magnified: red is up and blue is down."
    if pictures[0].startswith("<svg"):
        key = "The sample is grey and the attack orange. Where few points moved, they are marked."
    yield f'<p>The first attacks of the run. {key}</p><div class="gallery">'
    for row, drawn in zip(run.attacks, pictures, strict=True):
        caption = "<br>".join(map(escape, _caption(run, row)))
        yield f"<figure>{drawn}<figcaption>{caption}</figcaption></figure>"
    yield "</div>"


def _caption(run: StoredRun, row: Record) -> Iterator[str]:
    classes = "" if row.get("witness_label") is None else f": {row.get('label')} → {row['witness_label']}"
    yield f"row {row.get('row', row['task'])}{classes}"
    if run.cost and row.get("upper") is not None:
        yield f"{run.cost} = {row['upper']:.4g}, {row['status']}"
    yield from (_listed(row[name]) for name in ("parameters", "note") if row.get(name))


def _undecided(run: StoredRun) -> Iterator[str]:
    if total := sum(run.summary.counts[status] for status in UNDECIDED):
        shown = f", the first {len(run.undecided)} listed" if total > len(run.undecided) else ""
        names: tuple[str, ...] = ("row", "interval", "output", "onnx", "vnnlib", "stage", "label", "status")
        names += ("lower", "upper", "seconds", "reason")
        rows = ({name: row[name] for name in names if row.get(name) is not None} for row in run.undecided)
        yield f"<details><summary>{total} undecided{shown}</summary>{_table(rows)}</details>"


def _provenance(run: StoredRun) -> str:
    facts = {name: run.first.get(name) for name in ("query", "time_limit", "workers", "hashes", "versions")}
    facts["query"] = run.readable_query
    table = _table({"setting": name.replace("_", " "), "value": value} for name, value in facts.items())
    return f"<details><summary>How its first row was made</summary>{table}</details>"


def _command(run: StoredRun) -> str:
    """The query much as it was typed. Search settings other than the method are left to the provenance."""
    command, _, asked = run.question
    words, query = [command], run.readable_query
    for name in (*asked, "method"):
        if (value := query.get(name, False)) is not False:
            text = ":".join(map(_listed, value)) if isinstance(value, list) else _listed(value)
            words.append(f"{name.replace('_', '-')} {'' if value is True else text[:40]}".strip())
    return ", ".join(words)


def _table(rows: Iterable[Record]) -> str:
    rows = list(rows)
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = ["".join(f"<th>{escape(name)}</th>" for name in names)]
    lines += ["".join(f"<td>{escape(_listed(row.get(name)))}</td>" for name in names) for row in rows]
    return f'<div class="table"><table>{"".join(f"<tr>{line}</tr>" for line in lines)}</table></div>'


def _listed(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_listed(item)}" for name, item in value.items())
    if isinstance(value, float):
        return f"{value:.6g}"
    return "" if value is None else str(value)
