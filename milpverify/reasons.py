"""Why a question was left open. Code compares reasons, and people read the message made from one."""

from enum import Enum


class Reason(Enum):
    """Each value is a message, in which {} stands for a detail. Stored runs hold these messages."""

    # More time could improve these.
    TIMED_OUT = "time limit reached"
    INTERRUPTED = "interrupted"
    WORKER_LOST = "worker lost: {}"

    # The method cannot decide.
    NO_PROOF = "the search ended without a proof"
    TOO_LOOSE = "{} bounds are too loose to decide"
    INCOMPLETE = "{} is an incomplete method"
    NO_LOWER_BOUND = "{} proves no lower bound"
    NO_ATTACK = "{} found no attack"
    UNBOUNDED = "no attack lies within the lower bound; an input range would let the search end"
    UNLIMITED = "no attack lies within the lower bound, and nothing is proved beyond it"
    TOO_LARGE = "too much of the network is undecided in this region to be searched"
    COUPLED = "the head ties the outputs together, so this range only encloses the exact one"
    NOT_LINEAR = "{}"

    # Floating point is in the way.
    NO_REPLAY = "a violation lies within the rounding of the model's type, and does not replay"
    FLOAT16 = "the model's float16 rounding could meet the goal where real arithmetic does not"
    FLOAT16_RANGE = "the range is widened by the model's float16 rounding"
    OVERFLOW = "the bounds overflow"
    ALLOWANCE_TOO_LARGE = "the allowance for rounding grows too large in this network"
    GAP_TOO_FINE = "the gap that was asked for is finer than the solver's tolerances"
    CONTRADICTED = "the solver's bound contradicts a witness"
    SOLVER_FAILED = "the solver failed: {}"

    def message(self, detail: str = "") -> str:
        return self.value.format(detail)

    def explains(self, message: object) -> bool:
        """Whether a stored result's message was made from this reason."""
        before, _, after = self.value.partition("{}")
        return isinstance(message, str) and before in message and message.endswith(after)
