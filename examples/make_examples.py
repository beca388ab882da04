"""Rebuild the files in this folder: `python examples/make_examples.py` (needs scikit-learn).

The images are the "Optical Recognition of Handwritten Digits" data set by E. Alpaydin and C. Kaynak,
from the UCI Machine Learning Repository, as bundled with scikit-learn. They keep their labels.
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

from milpverify.contours.conventions import Tracing
from milpverify.contours.deformations import Deformation, Deformed
from milpverify.contours.extraction import extract_contour
from milpverify.contours.layout import column_names

HERE = Path(__file__).parent
POINTS = 32
RADIUS = 0.01


def enlarge(digit):
    """An 8 by 8 digit as a smooth picture in dark ink, 40 pixels wide."""
    small = Image.fromarray((255 - np.pad(digit, 1) * 255 / 16).astype(np.uint8))
    return small.resize((40, 40), Image.Resampling.BICUBIC)


def train(contours, labels):
    """Two hidden layers of 32, trained with slightly turned and shifted copies."""
    rng = np.random.default_rng(0)
    moves = Deformation(rotate=(-8, 8), translate_x=(-0.05, 0.05), translate_y=(-0.05, 0.05))
    families = [Deformed(contour, "xxyy", moves) for contour in contours]
    copies = np.concatenate([family.at(rng.uniform(*family.ends, (3, 3))) for family in families])
    model = MLPClassifier((32, 32), alpha=0.05, learning_rate_init=0.003, max_iter=400, random_state=0)
    return model.fit(np.r_[contours, copies], np.r_[labels, np.repeat(labels, 3)])


def to_onnx(model):
    nodes, weights, source = [], [], "contour"
    for k, (matrix, bias) in enumerate(zip(model.coefs_, model.intercepts_, strict=True), 1):
        # Weight decay leaves the weights of unused neurons subnormal, which only slows arithmetic.
        matrix = np.where(np.abs(matrix) < 1e-8, 0, matrix)
        weights += [numpy_helper.from_array(matrix.astype(np.float32), f"weights{k}")]
        weights += [numpy_helper.from_array(bias.astype(np.float32), f"bias{k}")]
        result = "scores" if k == len(model.coefs_) else f"sum{k}"
        nodes.append(helper.make_node("Gemm", [source, f"weights{k}", f"bias{k}"], [result], f"dense{k}"))
        if result != "scores":
            source = f"hidden{k}"
            nodes.append(helper.make_node("Relu", [result], [source], f"relu{k}"))
    contour = helper.make_tensor_value_info("contour", TensorProto.FLOAT, [1, 2 * POINTS])
    scores = helper.make_tensor_value_info("scores", TensorProto.FLOAT, [1, 10])
    graph = helper.make_graph(nodes, "digits", [contour], [scores], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)


def to_vnnlib(contour, label):
    lines = [f"; Can another class match class {label} within {RADIUS} of the first contour in digits.csv?"]
    lines += [f"(declare-const X_{i} Real)" for i in range(len(contour))]
    lines += [f"(declare-const Y_{k} Real)" for k in range(10)]
    for i, value in enumerate(contour):
        lines += [f"(assert (>= X_{i} {value - RADIUS:.5f}))", f"(assert (<= X_{i} {value + RADIUS:.5f}))"]
    lines += ["(assert (or", *(f"  (and (>= Y_{k} Y_{label}))" for k in range(10) if k != label), "))"]
    return "\n".join(lines) + "\n"


def main():
    digits = load_digits()
    pictures, labels = [enlarge(digit) for digit in digits.images], digits.target
    contours = np.array([extract_contour(np.asarray(picture), Tracing(POINTS)) for picture in pictures])
    seen, held_out = train_test_split(np.arange(len(labels)), test_size=0.2, random_state=0, stratify=labels)
    model = train(contours[seen], labels[seen])
    print(f"held-out accuracy: {model.score(contours[held_out], labels[held_out]):.1%}")
    onnx.save(to_onnx(model), HERE / "digits.onnx")

    chosen = [held_out[labels[held_out] == digit][turn] for turn in range(2) for digit in range(10)]
    rows = [",".join([str(labels[k]), *(f"{value:.5f}" for value in contours[k])]) for k in chosen]
    header = ",".join(["label", *column_names(POINTS, "xxyy")])
    (HERE / "digits.csv").write_text("\n".join([header, *rows]) + "\n", encoding="utf-8")
    (HERE / "digits.vnnlib").write_text(to_vnnlib(contours[chosen[0]], labels[chosen[0]]), encoding="utf-8")
    for k in (chosen[2], chosen[12], chosen[3], chosen[13], chosen[7], chosen[17]):
        folder = HERE / "images" / str(labels[k])
        folder.mkdir(parents=True, exist_ok=True)
        pictures[k].save(folder / f"digit{k:04}.png")


if __name__ == "__main__":
    main()
