"""From images to contours: the geometry, the files and the command."""

import csv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from milpverify.cli import main
from milpverify.contours.conventions import Tracing
from milpverify.contours.extraction import extract_contour
from milpverify.formats.images import read_images

EXAMPLES = Path(__file__).parents[2] / "examples"
PIXELS = {"centre": "none", "normalise": "none"}


def ellipse():
    """Light on dark, with half-axes 30 and 15 round column 45 and row 25, in 60 rows."""
    rows, columns = np.mgrid[:60, :100]
    edge = (1 - np.hypot((columns - 45) / 30, (rows - 25) / 15)) * 12
    return (255 * np.clip(0.5 + edge, 0, 1)).round().astype(np.uint8)


def traced(image, **options):
    return extract_contour(image, Tracing(**{"points": 40, "layout": "xyxy", **options})).reshape(-1, 2)


def area(p):
    return (p[:, 0] @ np.roll(p[:, 1], -1) - p[:, 1] @ np.roll(p[:, 0], -1)) / 2


def test_points_lie_on_the_edge_at_equal_steps():
    p = traced(ellipse(), points=200, y_axis="down", **PIXELS)
    np.testing.assert_allclose(np.hypot((p[:, 0] - 45) / 30, (p[:, 1] - 25) / 15), 1, atol=0.01)
    steps = np.linalg.norm(p - np.roll(p, 1, axis=0), axis=1)
    np.testing.assert_allclose(steps, steps.mean(), rtol=0.01)


def test_defaults_are_centred_unit_radius_counter_clockwise_from_the_top_left():
    x, y = extract_contour(ellipse()).reshape(2, 120)
    np.testing.assert_allclose([x.mean(), y.mean(), np.hypot(x, y).max()], [0, 0, 1], atol=1e-12)
    assert area(np.c_[x, y]) > 0 and (x - y).argmin() == 0


@pytest.mark.parametrize(
    ("start", "axis", "value"), [("top", 1, 49), ("bottom", 1, 19), ("left", 0, 15), ("right", 0, 75)]
)
def test_start_and_direction(start, axis, value):
    p, back = (traced(ellipse(), start=start, direction=way, **PIXELS) for way in ("ccw", "cw"))
    assert p[0, axis] == pytest.approx(value, abs=0.2)
    np.testing.assert_allclose(back[1:], p[:0:-1], atol=1e-9)


def test_centres_and_scales():
    assert np.sqrt((traced(ellipse(), normalise="rms") ** 2).sum(axis=1).mean()) == pytest.approx(1)
    p = traced(ellipse(), centre="box", normalise="box")
    np.testing.assert_allclose([p.min(axis=0), p.max(axis=0)], [[-1, -0.5], [1, 0.5]], atol=0.01)
    p = traced(ellipse(), centre="area", normalise="length", start="farthest")
    assert np.linalg.norm(p - np.roll(p, 1, axis=0), axis=1).sum() == pytest.approx(1) and abs(p[0, 1]) < 0.01
    p = traced(ellipse(), centre="image", normalise="image")
    np.testing.assert_allclose(p.mean(axis=0), [-0.045, 0.045], atol=1e-3)


def test_holes_specks_and_the_border_do_not_disturb_the_outer_contour():
    messy = ellipse()
    messy[20:30, 30:60], messy[24:26, 40:45], messy[50:53, 3:6] = 0, 255, 255
    np.testing.assert_allclose(traced(messy), traced(ellipse()), atol=2e-3)
    assert area(traced(ellipse()[:, 45:], points=400, **PIXELS)) == pytest.approx(np.pi * 225 + 15, rel=0.02)
    assert area(traced(np.pad([[True]], 2), **PIXELS)) == pytest.approx(0.5, rel=0.05)


def test_every_way_of_saving_a_picture_gives_the_same_contour(tmp_path):
    light = ellipse()
    dark, black, white = 255 - light, 0 * light, 0 * light + 255
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.fromarray(np.rot90(dark)).save(tmp_path / "camera.jpg", exif=turned, quality=98)
    Image.fromarray(light.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    for name, pixels in {
        "dark.PNG": dark,
        "palette.gif": light,
        "colour.bmp": np.dstack([white, dark, dark]),
        "black on clear.png": np.dstack([black, black, black, light]),
        "white on clear.png": np.dstack([white, light]),
        "float.tif": light.astype(np.float32) / 255,
    }.items():
        Image.fromarray(pixels).save(tmp_path / name)
    pictures = list(read_images([tmp_path]))
    assert len(pictures) == 8
    for name, _, pixels in pictures:
        np.testing.assert_allclose(traced(pixels), traced(light), atol=0.03, err_msg=name)


@pytest.mark.parametrize(
    ("files", "given", "labels"),
    [
        (["cat/a-1.png", "dog/2.png", "dog/.hidden.png"], ".", ["cat", "dog"]),
        (["cat/img_1.png"], ".", ["cat"]),
        (["bat-10.png", "bat-2.png", "sea_snake-01.png", "7_003.png"], ".", ["7", "bat", "bat", "sea_snake"]),
        (["cat/001.png", "cat/002.png"], "cat", ["cat", "cat"]),
        (["3.png"], "3.png", ["3"]),
    ],
)
def test_the_folder_or_the_name_gives_the_label(tmp_path, files, given, labels):
    for name in files:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(ellipse()).save(tmp_path / name)
    assert [picture.label for picture in read_images([tmp_path / given])] == labels


@pytest.mark.parametrize("axis", [None, 1, 3])
def test_stacks_of_images_keep_their_labels(tmp_path, axis):
    stack = np.array([ellipse(), 255 - ellipse()])
    stack = stack if axis is None else np.repeat(np.expand_dims(stack, axis), 3, axis)
    np.savez(tmp_path / "in.npz", images=stack, labels=[4, 9])
    assert main(["contours", str(tmp_path / "in.npz"), "--out", str(tmp_path / "out.npz")]) == 0
    with np.load(tmp_path / "out.npz") as out:
        assert out["y"].tolist() == ["4", "9"]
        np.testing.assert_allclose(out["X"], [extract_contour(ellipse())] * 2, atol=1e-9)


def test_example_images_give_rows_of_the_example_table(tmp_path):
    out, plot = tmp_path / "out.csv", tmp_path / "out.png"
    assert (
        main(["contours", str(EXAMPLES / "images"), "--points", "32", "--out", str(out), "--plot", str(plot)])
        == 0
    )
    known = np.loadtxt(EXAMPLES / "digits.csv", delimiter=",", skiprows=1)
    rows = np.loadtxt(out, delimiter=",", skiprows=1, usecols=range(1, 66))
    assert len(rows) == 6 and np.abs(rows[:, None] - known).max(axis=2).min(axis=1).max() < 1e-4
    assert np.asarray(Image.open(plot)).std() > 0


def test_a_label_cannot_become_a_formula(tmp_path, capsys):
    for name in ("=1+1_0.png", "-1_0.png"):
        Image.fromarray(ellipse()).save(tmp_path / name)
    assert main(["contours", str(tmp_path)]) == 0
    assert [row["label"] for row in csv.DictReader(capsys.readouterr().out.splitlines())] == ["-1", "'=1+1"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["blank.png"], "blank.png: the image is blank"),
        (["cut.png"], "cut.png: cannot be read as an image"),
        (["missing.png"], "missing.png: no such file"),
        (["flat.npy"], "flat.npy: an array of shape (5,) is neither"),
        (["nan.npy"], "nan.npy[0]: the image has pixels that are NaN"),
        (["objects.npy"], "pickled objects are never loaded"),
        (["good.png", "--points", "2"], "--points must be from 3"),
    ],
)
def test_bad_images_give_one_line_and_lose_nothing(tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(ellipse()).save("good.png")
    Image.fromarray(0 * ellipse()).save("blank.png")
    Path("cut.png").write_bytes(Path("good.png").read_bytes()[:200])
    Path("out.csv").write_text("earlier")
    for name, array in {
        "flat": np.ones(5),
        "nan": np.full((5, 5), np.nan),
        "objects": np.array([{}]),
    }.items():
        np.save(name, array)
    assert main(["contours", *words, "--out", "out.csv"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and Path("out.csv").read_text() == "earlier"


def test_blank_images_can_be_skipped(tmp_path, capsys):
    np.save(tmp_path / "stack.npy", [0 * ellipse(), ellipse()])
    assert main(["contours", str(tmp_path / "stack.npy"), "--skip-blank"]) == 0
    out, err = capsys.readouterr()
    assert len(out.splitlines()) == 2 and "stack.npy[0]: the image is blank" in err
