import gzip
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from milpverify.errors import InputError
from milpverify.formats.onnx import load_network
from milpverify.formats.tables import as_samples, read_ranges, read_samples, read_vector
from tests.builders import random_mlp

NET = load_network(random_mlp(0, [4, 3]))
NAMED = replace(NET, class_names=("ankle boot", "cat", "NA"))
POINTS = [[0.5, -1.25, 3.0, 0.125], [1500.5, 0.0, -0.75, 2.5], [0.25, 0.5, 0.75, 1.5]]
LABELS = (2, 0, 2)
BARE = "0.5,-1.25,3,0.125\n1500.5,0,-0.75,2.5\n0.25,0.5,0.75,1.5\n"
CLEAN = "a,b,c,d,label\n0.5,-1.25,3,0.125,2\n1500.5,0,-0.75,2.5,0\n0.25,0.5,0.75,1.5,2\n"
FRAME = pd.DataFrame(POINTS).assign(label=LABELS)


@pytest.fixture
def saved(tmp_path):
    def save(text, name="samples.csv"):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / name

    return save


LABELLED = {
    "clean": CLEAN,
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": CLEAN.replace(",", "\t").replace(".", ","),
    "aligned": CLEAN.replace(",", "    ").replace("\n", "\n  "),
    "spaces and decimal commas": CLEAN.replace(",", " ").replace(".", ","),
    "padded": CLEAN.replace(",", ", ").replace("label", "LABEL "),
    "titles": 'Test set; run 3,,,,\n\n# from "lab"\nExported: 2024\n' + CLEAN,
    "Excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("\n", ",\n\n,,,,\n"),
    "pasted": f"```csv\n{CLEAN}```\n",
    "savetxt": "# " + CLEAN,
    "no header": CLEAN.partition("\n")[2],
    "label first, no header": FRAME[["label", 0, 1, 2, 3]].to_csv(header=False, index=False),
    "index, no header": FRAME.to_csv(header=False),
    "pandas": FRAME.to_csv(),
    "pandas without index": FRAME.to_csv(index=False),
    "pandas twice": FRAME.reset_index(names="Unnamed: 0").set_axis([7, 3, 9]).to_csv(),
    "quoted": FRAME.to_csv(quoting=1, decimal=",", index=False),
    "label inside": FRAME[[0, 1, "label", 2, 3]].add_prefix("x").rename(columns={"xlabel": "Class"}).to_csv(),
    "numbered backwards": FRAME[["label", 3, 2, 1, 0]]
    .set_axis(["y", "x3", "x2", "x1", "x0"], axis=1)
    .to_csv(),
    "remarks": FRAME.set_axis([*"abcd", "label"], axis=1).assign(id=[9, 8, 4], note='a,\n"b"').to_csv(),
}


@pytest.mark.parametrize("form", LABELLED)
def test_labelled_tables(form, saved):
    samples = read_samples(saved(LABELLED[form]), NET)
    assert samples.points.tolist() == POINTS and samples.labels == LABELS


@pytest.mark.parametrize(
    "text",
    [
        BARE,
        "Title\n" + BARE,
        "# a comment\n" + BARE.replace("-", "\u2212"),
        "id,a,b,c,d\n" + pd.DataFrame(POINTS, index=[11, 5, 7]).to_csv(header=False),
        pd.DataFrame(POINTS).to_csv(),
        pd.DataFrame(POINTS).to_csv(index=False),
        pd.DataFrame(POINTS, index=[1, 2, 3]).to_csv(header=False),
        pd.DataFrame(POINTS, index=["a.png", "b.png", "c.png"]).to_csv(header=False),
    ],
)
def test_tables_without_labels(text, saved):
    samples = read_samples(saved(text), NET)
    assert samples.points.tolist() == POINTS and samples.labels is None


def test_class_names_columns_and_rounding(saved):
    text = "x0,y0,x1,y1,kind\n0.1,2,3,4,Ankle Boot\n1,2,3,4,NA\n"
    samples = read_samples(saved(gzip.compress(text.encode()), "s.csv.gz"), NAMED)
    assert samples.labels == ("ankle boot", "NA") and samples.columns == ("x0", "y0", "x1", "y1")
    assert samples.points[0, 0] == float(np.float32(0.1))
    assert read_samples(saved("cat,1,2,3,4\n"), NAMED).labels == ("cat",)
    assert read_samples(saved("1\n2\n3\n4\n"), NET).points.tolist() == [[1, 2, 3, 4]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("-0.75", "NaN"), r"row 1 \(line 3\), column 'c': 'NaN'"),
        (CLEAN.replace("-0.75", ""), r"row 1 \(line 3\), column 'c': the cell is empty"),
        (CLEAN.replace("-0.75", "1e39"), r"row 1 .* not a finite float32"),
        (CLEAN.replace("\n0.5,", "\n#N/A,"), r"row 0 \(line 2\), column 'a'"),
        (CLEAN.replace("2.5,0", "2.5,7"), r"row 1 \(line 3\), column 'label': .*no class '7'"),
        (CLEAN.replace("2.5,0", "2.5,"), "row 1 .*the label is missing"),
        (CLEAN.replace("2.5,0", "2.5,0,1"), "row 1 .* has 6 cells, not 5"),
        (CLEAN + "Total,1,2,3,4\n", "row 3 .*summary"),
        (BARE.replace("0.5,-1.25", "oops,-1.25"), r"row 0 \(line 1\), column 1: 'oops'"),
        (BARE.replace("0.5,-1.25,", ""), r"row 0 \(line 1\), column 3: the cell is empty"),
        (BARE.replace("1500.5,", ""), r"row 1 \(line 2\), column 4: the cell is empty"),
        (BARE.replace("0.125", "0.125,1"), r"row 0 \(line 1\) has 5 cells, not 4"),
        ("nan,0.5,0.5,0.5,0.5\nnan,1.5,1.5,1.5,1.5", "row 0 .*column 1: 'nan'"),
        (pd.DataFrame(POINTS[:2], [1, 2], [*"abcd"]).drop(columns="d").to_csv(index_label="#"), "3 values"),
        pytest.param("," * 200_000 + "1", "over the limit", id="wide"),
        (BARE.replace("\n", ",0.5\n"), "row 0 .* has 5 values, but .* 4 inputs"),
        (BARE.replace("1500.5", '"1,500"'), "line 2: '1,500' .*ambiguous"),
        (BARE + '1,"2,3,4\n', "line 4: a quotation mark"),
        ('a,b,c,d,note\n1,2,3,4,"open\n5,6,7,8,hidden\n', "line 2: a quotation mark"),
        ("nan,nan,nan,nan\n" + BARE, "row 0"),
        ("0,1,2,3\n4,5,6,7\n", "may be a header or data"),
        (FRAME.drop(columns=3).to_csv(), "has 3 values"),
        ("1,0.5,0.5,0.5,0\n0,0.5,0.5,0.5,0\n", "either column 1 is the label or column 5"),
        ("a,b,c,d\n", "no row of numbers"),
        ("", "no row of numbers"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_faults_name_the_row(text, message, saved):
    with pytest.raises(InputError, match=f"samples.csv: .*{message}"):
        read_samples(saved(text), NET)


@pytest.mark.parametrize(
    "text",
    ["2\n0\n2\n", "2.0,0.0,2.0", "2 0 2", "Label\n2\n\n0\n2", "digit\n2\n0\n2", ",0\n0,2\n1,0\n2,2\n"]
    + ["My labels\nlabel;file\n2;a\n0;b\n2;c\n", "a.png,2\nb.png,0\nc.png,2"],
)
def test_labels_in_a_file_of_their_own(text, saved):
    assert read_samples(saved(BARE), NET, saved(text, "y.csv")).labels == LABELS


@pytest.mark.parametrize(
    ("text", "message"), [("1\n2\n", "2 labels for 3"), ("1\n2\n0\n1\n", "4 labels"), ("1\nx\n2", "row 1: ")]
)
def test_bad_labels(text, message, saved):
    with pytest.raises(InputError, match=f"y.csv: .*{message}"):
        read_samples(saved(BARE), NET, saved(text, "y.csv"))


def test_numpy_files(tmp_path):
    np.savez(tmp_path / "s.npz", x=np.reshape(POINTS, (3, 2, 2)), Y=np.eye(3)[list(LABELS)])
    np.save(tmp_path / "s.npy", POINTS)
    np.save(tmp_path / "y.npy", np.array([b"NA", b"cat", b"cat"]))
    samples = read_samples(tmp_path / "s.npz", NET)
    assert samples.points.tolist() == POINTS and samples.labels == LABELS
    assert read_samples(tmp_path / "s.npy", NAMED, tmp_path / "y.npy").labels == ("NA", "cat", "cat")
    script = (
        "import sys; from milpverify.formats.tables import read_vector;"
        "print(read_vector(sys.argv[1], 12).sum(), 'pandas' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "s.npy"], text=True)
    assert printed.split() == [str(np.sum(POINTS)), "False"]


def test_bad_arrays(tmp_path):
    np.savez(tmp_path / "pickled.npz", X=np.array([{}], object))
    np.savez(tmp_path / "unnamed.npz", a=POINTS, b=POINTS)
    np.savez(tmp_path / "nan.npz", X=np.r_[POINTS, [[0, np.nan, 0, 0]]])
    (tmp_path / "cut.npz").write_bytes((tmp_path / "nan.npz").read_bytes()[:200])
    causes = {
        "pickled": "never loaded",
        "unnamed": "named X",
        "nan": "row 3, input 1: NaN",
        "cut": "cannot read",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=f"{name}.npz: .*{cause}"):
            read_samples(tmp_path / f"{name}.npz", NET)
    image = replace(load_network(random_mlp(0, [12, 3])), input_shapes=((3, 2, 2),))
    with pytest.raises(InputError, match="transpose"):
        as_samples(np.zeros((5, 2, 2, 3)), image)


@pytest.mark.parametrize(
    "text",
    [
        "0.5\n2\n1.5\n",
        "0.5,2,1.5",
        "0,5;2;1,5",
        "a,b,c\n0.5,2,1.5",
        "weight\n0.5\n2\n1.5",
        "weight\n0,5\n2\n1,5\n",
    ]
    + [",0\n0,0.5\n1,2\n2,1.5", "age,0.5\nmass,2\nsize,1.5", "input;Weight;unit\n1;0,5;m\n2;2;s\n3;1,5;kg"],
)
def test_weights(text, saved):
    assert read_vector(saved(text), 3).tolist() == [0.5, 2, 1.5]


@pytest.mark.parametrize("text", ["1\n2\n", "1\nnan\n3", "0,5\n1,5\n2,5", "0\n1\n2\n3\n", "1,2,3\n4,5,6"])
def test_bad_weights(text, saved):
    with pytest.raises(InputError, match="samples.csv: "):
        read_vector(saved(text), 3)


@pytest.mark.parametrize(
    "text",
    [
        "0,1\n-0.5,2\n3,inf",
        "0,-0.5,3\n1,2,inf",
        "0:1\n-0.5:2\n3:inf",
        "name;MAX;Min\na;1;0\nb;2;-0,5\nc;inf;3",
    ]
    + [",a,b,c\nmax,1,2,inf\nmin,0,-0.5,3", "0,0,1\n1,-0.5,2\n2,3,inf"],
)
def test_ranges(text, saved):
    low, high = read_ranges(saved(text), 3)
    assert low.tolist() == [0, -0.5, 3] and high.tolist() == [1, 2, np.inf]


@pytest.mark.parametrize(
    ("text", "message"), [("0,1\n2,1\n0,1", "input 1 is empty"), ("0,1\n0,1", "each of 3")]
)
def test_bad_ranges(text, message, saved):
    with pytest.raises(InputError, match=message):
        read_ranges(saved(text), 3)
