"""Nothing that the user named or wrote is dropped, reordered or taken for something else."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import milpverify
from milpverify.api.studies import plan
from milpverify.cli import main
from milpverify.contours.layout import resolve_layout, to_flat
from milpverify.errors import InputError
from milpverify.formats.onnx import load_network
from milpverify.formats.tables import as_samples, read_ranges, read_samples, read_vector
from milpverify.plots import inputs as input_plots
from tests.builders import random_mlp

FAULTS = Path(__file__).parents[1] / "data" / "faults"
EXAMPLES = Path(__file__).parents[2] / "examples"
FOUR = load_network(FAULTS / "four_inputs.onnx")
PIPELINE = load_network(FAULTS / "pipe_named.onnx")
DIGITS = np.load(FAULTS / "mnist30.npz")["X"]
NAMES = ("age", "mass", "size")


@pytest.fixture
def saved(tmp_path):
    def save(text, name="table.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return save


@pytest.fixture
def ask(capsys, monkeypatch):
    def records(line, *more):
        monkeypatch.chdir(FAULTS)
        assert main([*line.split(), *map(str, more), "--json", "--workers", "1"]) == 0
        return [json.loads(line) for line in capsys.readouterr().out.splitlines()]

    return records


@pytest.mark.parametrize("read", [Path, pd.read_csv])
def test_true_is_one_and_y_stays_the_label(read):
    study = plan(FOUR, read(FAULTS / "bool_header_y.csv"), None, None, {"linf": 0.01})
    assert (study.points == np.float32([[5.1, 3.5, 1, -0.2], [4.9, 3, 0, 0.25]])).all()
    assert study.labels == (0, 1)


@pytest.mark.parametrize(
    ("name", "message"),
    [("thousands_noheader.csv", "column 3: '1,400.25'"), ("percent_with_id.csv", "column 'share': '12%'")],
)
def test_a_column_that_is_not_plain_numbers_is_named(name, message):
    with pytest.raises(InputError, match=message):
        read_samples(FAULTS / name, FOUR)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,colour,d,outcome\n.5,.5,red,.5,0\n.5,.5,tan,.5,0", "'colour' may be an input, and .*'outcome'"),
        (
            "patient,a,b,sex,d,label\n17,.5,.5,f,.5,0\n9,.5,.5,m,.5,1",
            "'sex' may be an input, and .*'patient'",
        ),
        ("a,b,gap,d,outcome\n.5,.5,,.5,0\n.5,.5,,.5,0", "'gap' may be an input"),
        ("a,b,image,d,outcome\n.5,.5,nan,.5,0\n.5,.5,nan,.5,0", "column 'image': 'nan'"),
        ("a,b,mass,d,score\n.5,.5,5 kg,.5,.5", "column 'mass': '5 kg'"),
        ("a,b,colour,d,y\n.5,.5,red,.5,0", "column 'colour': 'red'"),
        ("row,a,b,colour,d\n7,.5,.5,red,.5", "column 'colour': 'red'"),
        ("a,class,c,d,survived\n.5,2,.5,.5,0", "'class' may be an input, and .*'survived'"),
        ("a,b,c,class,target\n.5,.5,.5,2,0", "either 'class' or 'target'"),
        ("a,b,c,y\n.5,.5,.5,0", "3 values.*column 'y'"),
        ("id,a,b,c\n17,.5,.5,.5", "3 values.*column 'id'"),
        ("a,b,c,d\n1,.5,.5,.5,.5\n2,.5,.5,.5,.5", "5 cells, not 4"),
        ("a,b,c,d\nlow,low,low,1\n.5,.5,.5,.5", "line 2 is under the header"),
        ("lag4,lag3,lag2,lag1\n.5,.5,.5,.5", "'lag4'.* either order"),
        (".5,.5,red,.5,0\n.5,.5,tan,.5,0", "column 3 may be an input, and column 5"),
        ("17,.5,.5,.5,0\n23,.5,.5,.5,1", "column 5 is the label or the first is an id"),
    ],
)
def test_no_column_takes_the_place_of_another(text, message, saved):
    with pytest.raises(InputError, match=message):
        read_samples(saved(text), FOUR)


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("x,y,z,w\n0.5,1,0,2.5", None),
        ("a,class,no,source,label\n0.5,1,0,2.5,2", (2,)),
        ("a,b,c,d\nm,s,kg,K\n0.5,1,0,2.5", None),
        ("x0,x1,share,x2,x3\n0.5,1,12%,0,2.5", None),
        ("Pixel3,Pixel1,Pixel4,Pixel2,digit\n0,0.5,2.5,1,2", (2,)),
        ("name,400,410,420,430\nAda,0.5,1,0,2.5\nAda,0.5,1,0,2.5", None),
        ("a.png,0.5,TRUE,false,2.5", None),
    ],
)
def test_tables_with_one_reading(text, labels, saved):
    samples = read_samples(saved(text), FOUR)
    assert samples.points[0].tolist() == [0.5, 1, 0, 2.5] and samples.labels == labels


def test_an_ignored_column_is_mentioned(saved, caplog):
    samples = read_samples(saved("city,a,b,c,d\nOslo,.5,1.5,2.5,3.5"), FOUR)
    assert samples.points.tolist() == [[0.5, 1.5, 2.5, 3.5]] and "column 'city'" in caplog.text


def test_columns_are_matched_to_the_models_input_names(ask):
    straight, swapped = (
        [(row["predicted"], row["status"]) for row in ask(f"certify pipe_named.onnx {name} --linf 0.01")]
        for name in ("cols.csv", "cols_swapped.csv")
    )
    assert straight == swapped and len(straight) == 5
    frame = pd.read_csv(FAULTS / "cols_swapped.csv")
    right = pd.read_csv(FAULTS / "cols.csv").to_numpy(np.float32)
    spelled = frame.rename(columns={"age": "Age (years)", "debt": "DEBT"}).assign(height=1.8)
    for data in (frame, spelled, frame[frame.columns[::-1]], pd.DataFrame(right)):
        assert (as_samples(data, PIPELINE).points == right).all()
    assert (as_samples(frame.iloc[1], PIPELINE).points == right[1]).all()
    with pytest.raises(InputError, match="each of 'income'"):
        as_samples(frame.rename(columns={"income": "salary"}), PIPELINE)


def test_inputs_of_many_values_take_their_numbered_columns(saved):
    feeds = PIPELINE.feeds[0], PIPELINE.feeds[1]._replace(name="v", shape=(1, 3))
    network = replace(PIPELINE, feeds=feeds, input_shapes=((1,), (3,)))
    for text in ("v1,v2,v3,age\n2,3,4,1", "age,a,b,c\n1,2,3,4"):
        assert read_samples(saved(text), network).points.tolist() == [[1, 2, 3, 4]]
    with pytest.raises(InputError, match="does not match the inputs"):
        read_samples(saved("a,b,c,age\n2,3,4,1"), network)


@pytest.mark.parametrize("weights", ["w.csv", "w_sorted.csv"])
def test_named_weights_are_matched_to_the_samples(ask, weights):
    (found,) = ask(
        f"attack tab.onnx tab.csv --minimize l1 --input-range range.csv --rows 1 --weights {weights}"
    )
    assert found["upper"] == pytest.approx(0.0373, abs=1e-4)


def test_pandas_objects_are_matched_as_files_are():
    network, frame = load_network(FAULTS / "tab.onnx"), pd.read_csv(FAULTS / "tab.csv")
    weights, ranges = (pd.read_csv(FAULTS / name, index_col=0) for name in ("w.csv", "range.csv"))
    mixed = ranges.sort_index()
    for given, span in (
        (weights.sort_index(), mixed),
        (weights.weight.sort_values(), (mixed.low, ranges.high[::-1])),
        (weights.sort_index().T, mixed[["high", "low"]].T),
    ):
        query = plan(network, frame, None, "l1", {"weights": given, "input_range": span, "rows": 1}).job.query
        assert (query.weights == weights.weight).all()
        assert (query.low == ranges.low).all() and (query.high == ranges.high).all()
    by_model = {"weights": pd.Series({"debt": 4, "age": 1, "loans": 3, "income": 2})}
    assert plan(PIPELINE, np.ones(4), None, "l1", by_model).job.query.weights.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    "text",
    [
        "size,3\nage,1\nmass,2",
        "Size,Mass,AGE\n3,2,1",
        ",feature,weight,unit\n0,size,3,m\n1,mass,2,kg\n2,age,1,s",
        "weight,name\n2,mass\n1,age\n3,size",
        ",0\n2,3\n0,1\n1,2",
        "x2,x0,x1\n3,1,2",
        "input,weight\n3,3\n1,1\n2,2",
        "My weights\n\n,weight\nsize,3\nage,1\nmass,2",
    ],
)
def test_forms_of_named_weights(text, saved):
    assert read_vector(saved(text), 3, NAMES).tolist() == [1, 2, 3]


def test_inputs_may_be_named_as_titles_are(saved):
    assert read_vector(saved("weight,total\n2,1"), 2, ("total", "weight")).tolist() == [1, 2]
    assert read_vector(saved("weight,2\ntotal,1"), 2, ("total", "weight")).tolist() == [1, 2]


@pytest.mark.parametrize(
    "text",
    [
        "size,3,6\nage,1,4\nmass,2,5",
        "high,low,\n6,3,size\n4,1,age\n5,2,mass",
        "size,3:6\nage,1:4\nmass,2:5",
        "size,age,mass\n3:6,1:4,2:5",
        "size,age,mass\n3,1,2\n6,4,5",
        ",size,age,mass\nmax,6,4,5\nmin,3,1,2",
    ],
)
def test_forms_of_named_ranges(text, saved):
    assert np.array(read_ranges(saved(text), 3, NAMES)).tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize(
    "text", ["mass,age\n2,0\n3,1", "mass,2,3\nage,0,1", "0,1\n2,3", "max,1,3\nmin,0,2", "0:1,2:3"]
)
def test_titles_say_which_way_round_two_ranges_are(text, saved):
    assert np.array(read_ranges(saved(text), 2, NAMES[:2])).tolist() == [[0, 2], [1, 3]]


@pytest.mark.parametrize("name", ["height", "Age", "mass (lb)"])
def test_a_name_that_does_not_match_is_refused(name, saved):
    names = ("age", "mass (kg)", "size")
    with pytest.raises(InputError, match=r"input 'mass \(kg\)'"):
        read_vector(saved(f"age,1\n{name},2\nsize,3"), 3, names)
    with pytest.raises(InputError, match=r"input 'mass \(kg\)'"):
        read_ranges((0, pd.Series([1, 2, 3], ["age", name, "size"])), 3, names)


@pytest.mark.parametrize("text", ["id,weight\n17,1\n4,2\n9,3", ",name,weight\n0,a,1\n1,b,2\n2,c,3"])
def test_other_names_are_not_taken_in_order(text, saved):
    with pytest.raises(InputError, match="no entry is for the input 'age'"):
        read_vector(saved(text), 3, NAMES)


def test_names_with_nothing_to_match_are_mentioned(saved, caplog):
    assert read_vector(saved("size,3\nage,1"), 2).tolist() == [3, 1] and "in their order" in caplog.text


def test_labels_for_other_rows_are_refused(saved):
    samples = saved("id,a,b,c,d\n7,.5,.5,.5,.5\n9,.5,.5,.5,.5")
    assert read_samples(samples, FOUR, saved("id,label\n7,2\n9,0", "y.csv")).labels == (2, 0)
    with pytest.raises(InputError, match="label 0 is for '9', but sample 0 is '7'"):
        read_samples(samples, FOUR, saved("id,label\n9,0\n7,2", "y.csv"))
    with pytest.raises(InputError, match="order of the samples"):
        as_samples(pd.DataFrame(np.ones((2, 4))), FOUR, pd.Series([0, 2], [1, 0]))


def test_labels_in_several_columns(saved):
    one_hot = pd.DataFrame({"deny": [1, 0], "approve": [0, 1]})
    assert as_samples(np.ones((2, 4)), PIPELINE, one_hot).labels == ("deny", "approve")
    with pytest.raises(InputError, match="several columns"):
        as_samples(np.ones((2, 4)), PIPELINE, saved("truth,guess\ndeny,deny\ndeny,approve"))


def test_arrays_are_not_rearranged(tmp_path):
    image = replace(load_network(random_mlp(0, [192, 3])), input_shapes=((3, 8, 8),))
    assert [len(as_samples(np.ones(shape), image)) for shape in ((5, 192), (5, 3, 64), (3, 8, 8))] == [
        5,
        5,
        1,
    ]
    with pytest.raises(InputError, match="transpose"):
        as_samples(np.ones((5, 64, 3)), image)
    with pytest.raises(InputError, match="row 0 has 2 values"):
        as_samples(np.ones((2, 2)), FOUR)
    np.savez(tmp_path / "two.npz", X=np.ones((1, 4)), label=[0], target=[1])
    with pytest.raises(InputError, match="either 'label' or 'target'"):
        read_samples(tmp_path / "two.npz", FOUR)


def test_pixels_are_deformed_only_if_the_layout_insists():
    flat = load_network(random_mlp(0, [784, 3]))
    for network, data in ((load_network(FAULTS / "mlp.onnx"), DIGITS), (flat, DIGITS), (flat, DIGITS[3])):
        with pytest.raises(InputError, match="only contours can be deformed.*layout=.xxyy"):
            milpverify.certify(network, data, rotate=(-10, 10))
        for layout in ("xxyy", "xyxy"):
            study = plan(network, data, None, None, {"rotate": (-10, 10), "layout": layout})
            assert study.job.query.layout == layout


def test_features_are_no_contours_but_coarse_polygons_are():
    table = pd.read_csv(FAULTS / "tab.csv")
    scattered = np.random.default_rng(0).normal(size=(5, 48))
    for samples, columns in ((table.to_numpy(), None), (np.ones(4), list(table)[:4]), (scattered, None)):
        with pytest.raises(InputError, match="only contours"):
            resolve_layout(samples, columns=columns)
    for corners in (3, 4, 6, 8, 10, 16):
        angles = np.linspace(0, 2 * np.pi, corners, endpoint=False)
        for radii in (1.0, np.resize([1, 0.4], corners)):
            polygon = (radii * np.array([np.cos(angles), np.sin(angles)])).T
            assert resolve_layout(to_flat(polygon, "xxyy")) == "xxyy"


def test_a_sample_within_rounding_of_the_range_is_accepted():
    network, samples = load_network(FAULTS / "mlp_out.onnx"), (DIGITS - 0.1307) / 0.3081
    low, high = -0.1307 / 0.3081, (1 - 0.1307) / 0.3081
    study = plan(network, samples, None, None, {"linf": 0.01, "input_range": (low, high)})
    assert samples.dtype == np.float32 and (study.points.min() < low or study.points.max() > high)
    assert all(study.job.query.region(x).contains(x) for x in study.points)
    with pytest.raises(InputError, match="outside --input-range"):
        plan(network, samples, None, None, {"linf": 0.01, "input_range": (low, high - 1e-5)})


def test_a_plot_of_images_shows_them_and_stores_no_layout(ask, tmp_path):
    out, plot = tmp_path / "run.jsonl", tmp_path / "plot.svg"
    line = "certify mlp.onnx mnist30.npz --rows 0:2 --linf 0.5 --input-range 0:1"
    assert [row["status"] for row in ask(line, "--out", out, "--plot", plot)] == ["violated"] * 2
    assert plot.read_text().count("<image") == 6
    assert json.loads(out.read_text().splitlines()[0])["network"]["layout"] is None


@pytest.mark.parametrize("axes", [(0, 1, 2), (1, 2, 0)])
def test_flat_images_get_their_shape_back(axes):
    colour = (DIGITS[0] * np.array([1, 0.5, 0.1])[:, None, None]).transpose(axes)
    assert input_plots.image_shape((colour.size,), colour.reshape(1, -1)) == colour.shape
    assert input_plots.image_shape((784,), DIGITS.reshape(30, -1)) == (28, 28)
    assert input_plots.image_shape((10,), np.ones((1, 10))) is None


def test_a_plot_of_features_shows_their_changes(ask, tmp_path):
    ask(
        "attack tab.onnx tab.csv --minimize l1 --input-range range.csv --rows 1 --plot", tmp_path / "bars.png"
    )
    pixels = np.asarray(Image.open(tmp_path / "bars.png").convert("RGB"))
    assert (pixels == (0xD5, 0x5E, 0x00)).all(axis=2).mean() > 0.01


def test_class_names_become_the_indices_that_a_model_has(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for digit, word in (("2", "two"), ("7", "seven")):
        shutil.copytree(EXAMPLES / "images" / digit, Path("images", word))
    network = load_network(EXAMPLES / "digits.onnx")
    trace = ["contours", "images", "--points", "32", "--out", "c.csv"]
    assert main(trace) == 0
    with pytest.raises(InputError, match="no class 'seven'.*--classes"):
        read_samples("c.csv", network)
    words = "zero,one,two,three,four,five,six,seven,eight,nine"
    Path("classes.txt").write_text(words.replace(",", "\n"))
    for classes in (words, "classes.txt"):
        assert main([*trace, "--classes", classes]) == 0
        assert read_samples("c.csv", network).labels == (7, 7, 2, 2)
    assert main([*trace, "--classes", "one,two"]) == 2
