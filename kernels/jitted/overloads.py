"""Makes the public functions known to Numba.

They are typed and lowered directly. `@overload` would compile one more function for each kind of call, and bury a
refusal's reason in a list of candidates.
"""

import inspect
import operator
from functools import cache, partial
from types import BuiltinFunctionType
from typing import Any

from numba import types
from numba.core.errors import TypingError
from numba.core.typing.templates import AbstractTemplate, signature
from numba.extending import lower_builtin, models, overload, register_model, typeof_impl

from ..jit.signals import signals_deferred
from ..runtime.builtin import DISPATCHERS, Dispatcher
from ..runtime.call import NONE
from ..runtime.operation import OPERATIONS
from ..subgroup.operands import PackedType
from .conjugates import ConjugateType
from .lowering import lower_call
from .signatures import is_absent, result_type


class OperationType(types.Function):
    """Its signatures have a type for every parameter, with none for those that were left out."""

    @signals_deferred()
    def get_call_type(self, context: Any, positional: Any, keywords: Any) -> Any:
        operation = OPERATIONS[self.templates[0].__name__]
        if len(positional) > operation.positional:
            raise TypingError(
                f"{operation.name} takes {operation.positional} positional arguments; pass the rest by name, as in out="
            )
        try:
            given = operation.bind(positional, keywords)
            for name, _, takes in operation.parameters:
                if isinstance(given.get(name), types.NoneType) and not takes & NONE:
                    raise TypeError(f"{name} cannot be None")
            kinds = [given.get(name, types.none) for name in operation.declared.parameters]
            folded = tuple(types.none if is_absent(kind) else kind for kind in kinds)
            result = result_type(operation, folded)
        except (TypeError, ValueError) as error:
            raise TypingError(f"{operation.name}: {error}") from None
        by_either = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = [inspect.Parameter(name, by_either, default=None) for name in operation.declared.parameters]
        return signature(result, *folded).replace(pysig=inspect.Signature(parameters))

    def get_impl_key(self, typed: Any) -> Any:
        return self.typing_key


register_model(OperationType)(models.OpaqueModel)


@cache
def _type_of_operation(name: str) -> OperationType:
    kind = OperationType(type(name, (AbstractTemplate,), {"key": f"tilejit.{name}"}))
    lower_builtin(kind.typing_key, types.VarArg(types.Any))(partial(lower_call, OPERATIONS[name]))
    return kind


_type_of_other_builtin = typeof_impl.dispatch(BuiltinFunctionType)


@typeof_impl.register(BuiltinFunctionType)
def _type_of_builtin(function: Any, context: Any) -> Any:
    """Numba's own rule for builtins would hide its table of globals."""
    if isinstance(function.__self__, Dispatcher):
        return _type_of_operation(function.__name__)
    return _type_of_other_builtin(function, context)


@overload(operator.matmul)
def _multiply(a, b):  # type: ignore[no-untyped-def]  # Numba wants the two signatures alike
    gemm = DISPATCHERS["gemm"].builtin
    return (lambda a, b: gemm(a, b)) if isinstance(b, PackedType) or ConjugateType in map(type, (a, b)) else None
