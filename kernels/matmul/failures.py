"""The ways in which a product can fail: a status for compiled code, and a message for the user."""

from ..activation.catalogue import raise_users_exception
from ..runtime.call import FIRST_OWN_STATUS
from ..runtime.operation import Failure

SCALAR_OPERAND, DEPTH_MISMATCH, STACK_MISMATCH, BETA_NEEDS_OUT = range(FIRST_OWN_STATUS, FIRST_OWN_STATUS + 4)
ZERO_POINT_RANGE, ZERO_POINT_SHAPE, OVERFLOW, ACTIVATION_RAISED = range(FIRST_OWN_STATUS + 4, FIRST_OWN_STATUS + 8)
OPERAND_RANGE = FIRST_OWN_STATUS + 8

FAILURES = {
    SCALAR_OPERAND: Failure(ValueError, "{name} is a scalar, but a product needs at least one dimension"),
    DEPTH_MISMATCH: Failure(ValueError, "a's columns must be as many as b's rows", "a has shape {a} and b {b}"),
    STACK_MISMATCH: Failure(ValueError, "the stacks of a and b do not broadcast", "a has shape {a} and b {b}"),
    BETA_NEEDS_OUT: Failure(ValueError, "beta is not 0, so it needs an out to scale"),
    ZERO_POINT_RANGE: Failure(ValueError, "{name} must lie within the range of the 8-bit type that it shifts"),
    ZERO_POINT_SHAPE: Failure(
        ValueError,
        "{name} must be a scalar, or have one value for each row of a (a_zero_point) or column of b (b_zero_point)",
        "it has shape {shape}, a {a} and b {b}",
    ),
    OVERFLOW: Failure(
        OverflowError,
        "a sum does not fit the default result type; pass a wider dtype, or name this one to let sums wrap",
    ),
    OPERAND_RANGE: Failure(OverflowError, "{name} does not fit the default result type; pass a wider dtype"),
    ACTIVATION_RAISED: Failure(RuntimeError, "the activation raised an exception", reproduce=raise_users_exception),
}
