"""Every operator against the node test cases that come with ONNX.

Many of the cases have no onnxruntime kernel or have several outputs, so they are traced, not loaded.
"""

import re
from functools import cache
from importlib import import_module

import numpy as np
import pytest
from onnx.backend.test.case import node as cases

from milpverify.formats.onnx.limits import Refusal
from milpverify.formats.onnx.tape import Tape, Variable
from milpverify.formats.onnx.tracing import Interpreter
from milpverify.network.lowering import lower

# Modules of cases, by the inputs that vary. The other inputs are constants.
FIRST = """abs averagepool batch_normalization center_crop_pad clip compress conv convtranspose cumsum
    depthtospace div dropout expand flatten gather gatherelements gathernd globalaveragepool globalmaxpool
    hardsigmoid identity leakyrelu neg pad prelu reducel1 reducemax reducemean reducemin reducesum relu
    reshape resize reversesequence shape size slice spacetodepth split splittosequence squeeze tile transpose
    unsqueeze upsample col2im gridsample ai_onnx_ml.array_feature_extractor"""
EITHER = "add einsum gemm matmul max min mul sub where"
ALL = "add concat loop max mean min scan scatter scatterelements scatternd sub sum where"
NONE = "constant constantofshape equal if_ rangeop"

# Random, products of inputs, empty tensors, optional values, the Scan of opset 8, and a type of
# index that onnxruntime may not know yet.
MAY_BE_REFUSED = re.compile(
    r"training|reduction_mul|_multiply|multi_state|empty_(set|batch|features)|_seq_none|_if_opt|test_scan_sum"
    r"|gathernd.*int32_indices"
)

# This case counts what a window has beyond the padding. onnxruntime, where witnesses replay, does not.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


@cache
def _cases_of(module):
    """Importing a module of cases is what registers them."""
    before = len(cases._NodeTestCases)
    with np.errstate(all="ignore"):
        import_module(f"{cases.__name__}.{module}")
    return [case for case in cases._NodeTestCases[before:] if case.name != DISPUTED]


def _is_float(value):
    return isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.size > 0


def _traced(case, varying):
    inputs = [np.asarray(x) if isinstance(x, np.generic) else x for x in case.data_sets[0][0]]
    point = np.concatenate([[0.0], *(inputs[k].ravel() for k in varying)])
    tape, start = Tape(len(point)), 1
    for k in varying:
        positions = start + np.arange(inputs[k].size).reshape(inputs[k].shape)
        start += inputs[k].size
        inputs[k] = tape.input.moved(lambda part, positions=positions: part[positions])

    def value(x):
        if isinstance(x, list):
            return [value(item) for item in x]
        if not isinstance(x, Variable) or not x.size:
            return np.zeros(x.shape) if isinstance(x, Variable) else x
        tape.graph.output = tape.node(x)
        return lower(tape.graph).forward(point).reshape(x.shape)

    names = [declared.name for declared in case.model.graph.input]
    return [value(x) for x in Interpreter(case.model, tape).outputs(dict(zip(names, inputs, strict=True)))]


@pytest.mark.parametrize(
    ("module", "mode"),
    [
        (module, mode)
        for mode, modules in {"first": FIRST, "either": EITHER, "all": ALL, "none": NONE}.items()
        for module in modules.split()
    ],
)
def test_operator_matches_its_node_cases(module, mode):
    checked, failures = 0, []
    for case in _cases_of(module):
        inputs, expected = case.data_sets[0]
        floats = [k for k, value in enumerate(inputs) if _is_float(value)]
        choices = {
            "first": [[0]] * (0 in floats),
            "either": [[k] for k in floats],
            "all": [floats] * bool(floats),
            "none": [[]],
        }
        for varying in choices[mode]:
            try:
                results = _traced(case, varying)
            except Refusal as refusal:
                if not MAY_BE_REFUSED.search(case.name):
                    failures.append(f"{case.name}: {refusal}")
                continue
            for result, wanted in zip(results, expected, strict=True):
                for ours, theirs in (
                    zip(result, wanted, strict=True) if isinstance(wanted, list) else [(result, wanted)]
                ):
                    tolerance = 1e-2 if theirs.dtype.itemsize == 2 else 1e-4
                    if ours.shape != theirs.shape or not np.allclose(ours, theirs, tolerance, tolerance):
                        failures.append(f"{case.name}: wrong result")
            checked += 1
    assert not failures, "\n".join(failures)
    assert checked
