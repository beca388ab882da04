import base64
import io
import json
import os
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread

import milpverify
from milpverify.cli import main
from milpverify.runs.report import write_report
from milpverify.runs.report.charts import _sweep, certified_share
from milpverify.runs.report.pictures import picture
from milpverify.runs.report.stored import read_runs
from milpverify.runs.summary import Summary
from milpverify.store.files import Store
from tests.toy_jobs import RUN

VERSION_1 = Path(__file__).parents[1] / "data" / "results_v1.csv"
HOSTILE = "<script>document.body.remove()</script>"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)

    def all(self, wanted):
        return [attributes for tag, attributes in self.tags if tag == wanted]


def store(path, records, **changes):
    with Store(path, replace(RUN, **changes)) as stored:
        for row, record in enumerate(records):
            stored.add(row, {"row": row, "label": 0, "seconds": 1.0} | record, 10.0, 1)
    return path


def report(tmp_path, *paths):
    write_report(paths, tmp_path / "report.html")
    return Page((tmp_path / "report.html").read_text(encoding="utf-8"))


def attack(status, lower, upper):
    return {"status": status, "lower": lower, "upper": upper}


def figures(records):
    summary = Summary()
    for record in records:
        summary.add({"label": 0, "seconds": 0.5} | record)
    return summary.figures()


def test_summary_of_certificates():
    statuses = ["holds"] * 5 + ["unknown"] * 2 + ["violated"] * 2 + ["misclassified"]
    assert figures({"status": status} for status in statuses) == {
        "results": "10 (5 holds, 2 unknown, 2 violated, 1 misclassified)",
        "accuracy": "90.0%",
        "certified accuracy": "50.0% to 70.0%",
        "solving time": "5.00 s",
    }


@pytest.mark.parametrize(
    ("third", "median"),
    [
        (attack("optimal", 0.29999, 0.3), "0.3"),
        (attack("optimal", 0.2, 0.3), "0.2 to 0.3"),
        (attack("bounded", 0.1, 0.4), "0.1 to 0.4"),
        (attack("bounded", 0.1, None), "at least 0.1"),
        (attack("none", None, None), "infinite (half or more have no attack)"),
    ],
)
def test_median_distance_claims_only_what_is_proved(third, median):
    records = [attack("optimal", 0.01, 0.01), attack("none", None, None), third]
    assert figures([*records, attack("misclassified", 0.0, 0.0)])["median distance"] == median


def test_summary_of_nothing():
    assert figures([]) == {"results": "0", "solving time": "0.00 s"}


def test_an_attack_at_exactly_the_radius_counts_against_it():
    shares = certified_share(np.array([0.0, 2.0, 1.0, np.inf]), np.array([0.0, 0.5, 1.0, 9.0]))
    assert shares.tolist() == [0.75, 0.75, 0.5, 0.25]


@pytest.fixture(scope="module")
def hostile_report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    shown = {"label": HOSTILE, "witness_label": "=1+1", "sample": [0.0, 1.0], "witness": [0.5, 1.0]}
    records = [attack("optimal", 0.5, 0.5) | shown, attack("bounded", 0.1, None) | {"reason": HOSTILE}]
    path = store(
        folder / "$\\x$ <i>.csv", records, name=HOSTILE, query={"minimize": "linf", "target": HOSTILE}
    )
    write_report([path, VERSION_1], folder / "report.html")
    return folder / "report.html"


def test_page_is_self_contained_and_names_stay_text(hostile_report):
    page = Page(hostile_report.read_text(encoding="utf-8"))
    assert not page.all("script") and not page.all("i")
    assert f"row 0: {HOSTILE} → =1+1" in page.texts and "row 0: =1+1 → <script>" in page.texts
    links = [value for _, tag in page.tags for name, value in tag.items() if name in ("src", "href")]
    assert all(link.startswith("data:") for link in links)
    assert [image["alt"] for image in page.all("img")] == [
        "Certified accuracy against radius (L∞)",
        "Distribution of minima (L∞)",
        "Solved against time",
    ]


def test_page_in_a_browser(hostile_report, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not browser:
        pytest.skip("Chromium is not installed")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update", f"--user-data-dir={tmp_path}"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [browser, *flags, "--dump-dom", hostile_report.as_uri()]
    page = Page(
        subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
    )
    assert not page.all("script") and len(page.all("img")) == 3
    assert f"row 0: {HOSTILE} → =1+1" in page.texts


def test_runs_of_one_question_are_compared(tmp_path):
    def certify(name, statuses, **query):
        records = [{"status": status} for status in statuses.split()]
        return store(tmp_path / name, records, command="certify", query=query)

    exact = certify("exact.csv", "holds holds violated unknown", linf=0.1, method="exact")
    other = certify("other.jsonl", "holds unknown holds unknown", linf=0.1, method="milp")
    wider = certify("wider.csv", "unknown unknown unknown unknown", linf=0.2, method="exact")
    texts = report(tmp_path, exact, other, wider).texts
    start = texts.index("time where both solved") + 1
    assert texts[start : start + 7] == [
        "other.jsonl",
        "exact.csv",
        "2",
        "1",
        "0",
        "1",
        "2.00 s against 2.00 s",
    ]
    assert "wider.csv" not in texts[start : texts.index("Solved against time")]


def test_runs_without_distances(tmp_path):
    nothing = store(tmp_path / "none.csv", [attack("none", None, None), attack("misclassified", 0, 0)])
    sweep = [{"status": "holds", "interval": [0, 3]}, {"status": "unknown", "interval": [3, 6]}]
    swept = store(tmp_path / "sweep.csv", sweep, command="certify", query={"rotate": [0, 6], "sweep": 3})
    assert [image["alt"] for image in report(tmp_path, nothing, swept).all("img")] == [
        "Certified accuracy against radius (L∞)",
        "Certified accuracy by interval",
        "Solved against time",
    ]


@pytest.mark.parametrize(
    ("stored", "certified", "proved_by_interval"),
    [
        (12, "25.0%", [0.5, 0.5, 0.5]),
        (8, "0.0% to 25.0%", [0.5, 0.5, 0]),
        (5, "0.0% to 50.0%", [0.5, 0.25, 0]),
    ],
)
def test_a_sweep_certifies_what_holds_on_every_interval(stored, certified, proved_by_interval, tmp_path):
    table = ["holds holds violated", "holds violated holds", "holds holds violated"]
    records = [
        {"row": row, "status": status, "interval": [3 * k, 3 * k + 3]}
        for k, line in enumerate(table)
        for row, status in enumerate([*line.split(), "misclassified"])
    ]
    path = store(
        tmp_path / "sweep.csv", records[:stored], command="certify", query={"rotate": [0, 9], "sweep": 3}
    )
    texts = report(tmp_path, path).texts
    assert texts[texts.index("75.0%") + 1] == certified
    axes = Figure().subplots()
    _sweep(axes, [(read_runs([path])[0], "black")])
    assert axes.lines[0].get_xdata().tolist() == [0, 3, 6, 9]
    assert axes.lines[0].get_ydata()[:3].tolist() == proved_by_interval


def test_a_scaling_run_of_the_first_release(tmp_path):
    page = report(tmp_path, VERSION_1.with_name("scaling_v1.csv"))
    titles = [image["alt"] for image in page.all("img")]
    assert titles[:3] == ["Time against depth", "Time against width", "Time against unstable ReLUs"]
    assert "scaling, minimize linf, input-range 0:1, method exact" in page.texts
    assert "width3_depth2" in page.texts and "median distance" not in page.texts


@pytest.mark.parametrize(("high", "shown"), [(2.5, "-0.5:2.5"), ([1, 2], "-0.5:per input")])
def test_a_scaling_run_shows_its_input_range(high, shown, tmp_path):
    options = {"widths": [2], "depths": [1, 2], "rows": 0, "stages": "crown,splitting", "workers": 1}
    milpverify.scaling(input_range=(-0.5, high), out=tmp_path / "times.jsonl", **options)
    page = report(tmp_path, tmp_path / "times.jsonl")
    assert f"scaling, minimize linf, input-range {shown}, method exact" in page.texts
    assert {"Time against depth", "Time by stage"} <= {image["alt"] for image in page.all("img")}


@pytest.mark.parametrize("pairs", [False, True])
def test_contour_is_recognised_in_either_layout(pairs):
    angles = np.linspace(0, 2 * np.pi, 128, endpoint=False)
    points = np.stack([np.cos(angles), np.sin(angles)], axis=int(pairs))
    witness = points.ravel().copy()
    witness[0] -= 0.5
    page = Page(picture(points.ravel(), witness, [256], None))
    drawn = np.array(json.loads(f"[{page.all('polygon')[0]['points'].replace(' ', ',')}]")).reshape(-1, 2)
    assert np.allclose(np.linalg.norm(drawn - 100, axis=1), 92, atol=0.1)
    assert page.all("circle") == [{"cx": "146.0", "cy": "100.0", "r": "2.5"}]


@pytest.mark.parametrize(
    ("shape", "size"), [((1, 6, 8), (6, 8)), ((3, 6, 8), (6, 8)), ((6, 8, 3), (6, 8)), ((64,), (8, 8))]
)
def test_images_show_the_changed_pixel(shape, size):
    sample = np.random.default_rng(0).random(np.prod(shape))
    witness = sample.copy()
    witness[-1] += 0.01
    images = Page(picture(sample, witness, shape, None)).all("img")
    change = imread(io.BytesIO(base64.b64decode(images[2]["src"].partition(",")[2])))
    assert np.argwhere(change[..., 2] < 0.5).tolist() == [[size[0] - 1, size[1] - 1]]


def test_command(tmp_path, capsys):
    (tmp_path / "samples.csv").write_text("x0,x1\n1,2\n")
    (tmp_path / "empty.csv").touch()
    out = str(tmp_path / "report.html")
    for arguments, cause in [
        ([tmp_path / "missing.csv", "--out", out], "No such file"),
        ([tmp_path / "samples.csv", "--out", out], "not a results file"),
        ([tmp_path / "empty.csv", "--out", out], "holds no results"),
        ([VERSION_1, "--out", tmp_path / "samples.csv"], "must end in .html"),
    ]:
        assert main(["report", *map(str, arguments)]) == 2
        error = capsys.readouterr().err
        assert cause in error and error.count("\n") == 1
    assert main(["report", str(VERSION_1), "--out", out]) == 0
    assert "0.125" in Path(out).read_text(encoding="utf-8")
