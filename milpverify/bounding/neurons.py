"""What the kernels ask of a neuron that is not linear. Each function passes on to the module of its kind."""

from milpverify.activations import Kind, relu
from milpverify.bounding.lanes import Vector
from milpverify.jit import compile_too, inner

UNKNOWN_KIND = "the kernels do not know this kind of neuron"

compile_too(relu.is_unstable, relu.lane_value, relu.stable_value, relu.first_alpha, relu.dual, relu.lines)


@inner
def is_unstable(kind: int, low: Vector, high: Vector) -> Vector:
    """Whether the neuron has to be relaxed on these bounds, which may also be plain numbers."""
    if kind == Kind.RELU:
        return relu.is_unstable(low, high)
    raise ValueError(UNKNOWN_KIND)


@inner
def value(kind: int, z: Vector) -> Vector:
    """This one takes linear neurons too. Values rise with z, so it also maps the ends of a range."""
    if kind == Kind.LINEAR:
        return z
    if kind == Kind.RELU:
        return relu.lane_value(z)
    raise ValueError(UNKNOWN_KIND)


@inner
def stable_value(kind: int, z: Vector, high: Vector) -> Vector:
    if kind == Kind.RELU:
        return relu.stable_value(z, high)
    raise ValueError(UNKNOWN_KIND)


@inner
def first_multiplier(kind: int, low: Vector, high: Vector) -> Vector:
    if kind == Kind.RELU:
        return relu.first_alpha(low, high)
    raise ValueError(UNKNOWN_KIND)


@inner
def dual(
    kind: int, coefficient: Vector, multiplier: Vector, low: Vector, high: Vector
) -> tuple[Vector, Vector]:
    """The row's dual λ, and the minimum over the bounds of  coefficient * value(z) - λ z."""
    if kind == Kind.RELU:
        return relu.dual(coefficient, multiplier, low, high)
    raise ValueError(UNKNOWN_KIND)


@inner
def lines(kind: int, z: Vector, alpha: Vector, low: Vector, high: Vector) -> tuple[Vector, Vector, Vector]:
    """The lower and the upper line of an unstable neuron at z, and the most by which they miss its value."""
    if kind == Kind.RELU:
        return relu.lines(z, alpha, low, high)
    raise ValueError(UNKNOWN_KIND)
