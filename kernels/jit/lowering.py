"""Turns a function of control code into LLVM IR, as a C function of 64-bit words.

Numba's front end reads the bytecode. Its type inference and lowering are left out: every value here is a word, so they
have nothing to decide, and they would more than double the time of a first call.
"""

import inspect
import operator
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple, get_args

from llvmlite import ir

from .numba_internals import read_bytecode
from .records import FIELDS, WORD, size_of, word_pointer


class Word(NamedTuple):
    """A value at run time. It `holds` an `int`, or the address of a record class or of a `list[...]`."""

    value: ir.Value
    holds: Any = int


class _Range(NamedTuple):
    """`next` points to the next index."""

    next: ir.Value
    stop: ir.Value
    step: ir.Value


# The functions that control code may call. Each is `emit(builder, *arguments)`, which gives a Word or None.
CALLABLES: dict[Any, Callable[..., Any]] = {}

_ARITHMETIC = {"add": "add", "sub": "sub", "mul": "mul", "and": "and_", "or": "or_", "xor": "xor"}
_ARITHMETIC |= {"lshift": "shl", "rshift": "ashr"}
_RELATIONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}


def is_true(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    return builder.icmp_signed("!=", value, WORD(0))


def as_declared(builder: ir.IRBuilder, given: Word, declared: Any) -> ir.Value:
    """A value for a parameter, a result or a field. Raises TypeError if it is an address of something else."""
    if given.holds != (int if declared is bool else declared):
        raise TypeError(f"expected {declared}, but got {given.holds}")
    return builder.zext(is_true(builder, given.value), WORD) if declared is bool else given.value


def _binary(builder: ir.IRBuilder, function: Any, left: ir.Value, right: ir.Value) -> ir.Value:
    name = function.__name__.strip("_")
    if name in _RELATIONS:
        return builder.zext(builder.icmp_signed(_RELATIONS[name], left, right), WORD)
    if function not in (operator.floordiv, operator.mod):
        return getattr(builder, _ARITHMETIC[name])(left, right)
    rest = builder.srem(left, right)  # Python rounds down, and LLVM toward zero
    is_negative = builder.and_(is_true(builder, rest), builder.icmp_signed("<", builder.xor(rest, right), WORD(0)))
    if function is operator.mod:
        return builder.add(rest, builder.select(is_negative, right, WORD(0)))
    return builder.sub(builder.sdiv(left, right), builder.zext(is_negative, WORD))


def _extreme(relation: str) -> Callable[..., Word]:
    def emit(builder: ir.IRBuilder, *words: Word) -> Word:
        best, *others = (as_declared(builder, word, int) for word in words)
        for other in others:
            best = builder.select(builder.icmp_signed(relation, other, best), other, best)
        return Word(best)

    return emit


def _range(builder: ir.IRBuilder, *words: Word) -> _Range:
    values = [as_declared(builder, word, int) for word in words]
    start, stop, step = [*values, WORD(1)][:3] if len(values) > 1 else (WORD(0), *values, WORD(1))
    with builder.goto_entry_block():
        place = builder.alloca(WORD)
    builder.store(start, place)
    return _Range(place, stop, step)


CALLABLES |= {min: _extreme("<"), max: _extreme(">"), range: _range}
CALLABLES[abs] = lambda builder, word: CALLABLES[max](builder, word, Word(builder.neg(word.value)))
CALLABLES[bool] = lambda builder, word: Word(as_declared(builder, word, bool))


class _Lowering:
    """A name stands for a Word, for something that is known while compiling, such as a function, or for a tuple."""

    def __init__(self, source: Callable[..., Any], function: ir.Function) -> None:
        *self.parameters, self.result = inspect.get_annotations(source).values()
        self.function, self.builder = function, ir.IRBuilder(function.append_basic_block())
        self.source_blocks = read_bytecode(source)
        self.blocks = {label: function.append_basic_block() for label in self.source_blocks}
        statements = (statement for block in self.source_blocks.values() for statement in block.body)
        self.assignments = Counter(each.target.name for each in statements if type(each).__name__ == "Assign")
        self.values: dict[str, Any] = {}
        self.tuple_lengths: dict[str, int] = {}
        self.variables: dict[str, Word] = {}  # stack slots, which LLVM turns back into registers

    def _in_order(self) -> list[int]:
        """Each block after one that leads to it, so that a name is assigned before it is used."""
        labels = [min(self.blocks)]
        for label in labels:
            labels += sorted(set(self.source_blocks[label].terminator.get_targets()) - set(labels))
        return labels

    def run(self) -> None:
        self.builder.branch(self.blocks[min(self.blocks)])
        for label in self._in_order():
            self.builder.position_at_end(self.blocks[label])
            for statement in self.source_blocks[label].body:
                try:
                    self._statement(statement)
                except (AttributeError, KeyError, TypeError, ValueError) as error:
                    where = f"{statement.loc.filename}, line {statement.loc.line}"
                    raise NotImplementedError(f"{where} is not valid control code: {error!r}") from error
        for block in self.blocks.values():
            if not block.is_terminated:
                ir.IRBuilder(block).unreachable()

    def _get(self, variable: Any) -> Any:
        return self._read(variable.name)

    def _read(self, name: str) -> Any:
        if name in self.tuple_lengths:
            return tuple(self._read(f"{name}[{index}]") for index in range(self.tuple_lengths[name]))
        if slot := self.variables.get(name):
            return Word(self.builder.load(slot.value), slot.holds)
        return self.values[name]

    def _integer(self, variable: Any) -> ir.Value:
        return as_declared(self.builder, self._get(variable), int)

    def _assign(self, name: str, value: Any) -> None:
        is_temporary = name.startswith("$") and self.assignments[name] == 1
        if type(value) is tuple and not is_temporary:
            self.tuple_lengths[name] = len(value)
            for index, item in enumerate(value):
                self._assign(f"{name}[{index}]", item)
            return
        if is_temporary or not isinstance(value, Word):
            if not is_temporary and self.values.get(name, value) is not value:
                raise TypeError("a name may stand for only one function or range")
            self.values[name] = value
            return
        if name not in self.variables:
            with self.builder.goto_entry_block():
                self.variables[name] = Word(self.builder.alloca(WORD), value.holds)
        self.builder.store(as_declared(self.builder, value, self.variables[name].holds), self.variables[name].value)

    def _item(self, words: Word, index: ir.Value) -> tuple[ir.Value, Any]:
        (item,) = get_args(words.holds)
        return word_pointer(self.builder, words.value, self.builder.mul(index, WORD(size_of(item)))), item

    def _statement(self, statement: Any) -> None:
        builder = self.builder
        match type(statement).__name__:
            case "Assign":
                self._assign(statement.target.name, self._value(statement.value))
            case "SetAttr":
                owner = self._get(statement.target)
                offset, holds, _ = FIELDS[owner.holds][statement.attr]
                value = as_declared(builder, self._get(statement.value), holds)
                builder.store(value, word_pointer(builder, owner.value, WORD(offset)))
            case "SetItem":
                place, holds = self._item(self._get(statement.target), self._integer(statement.index))
                builder.store(as_declared(builder, self._get(statement.value), holds), place)
            case "Branch":
                condition = is_true(builder, self._integer(statement.cond))
                builder.cbranch(condition, self.blocks[statement.truebr], self.blocks[statement.falsebr])
            case "Jump":
                builder.branch(self.blocks[statement.target])
            case "Return":
                value = self._get(statement.value)
                builder.ret(WORD(0) if self.result is None else as_declared(builder, value, self.result))
            case other:
                raise TypeError(f"{other} is not supported")

    def _value(self, node: Any) -> Any:
        match type(node).__name__:
            case "Var":
                return self._get(node)
            case "Arg":
                declared = self.parameters[node.index]
                return Word(self.function.args[node.index], int if declared is bool else declared)
            case "Const" | "Global" | "FreeVar":
                return _constant(node.value)
        return self._expression(node)

    def _expression(self, node: Any) -> Any:
        builder = self.builder
        match node.op:
            case "binop" | "inplace_binop":
                function = node.fn if node.op == "binop" else node.immutable_fn
                return Word(_binary(builder, function, self._integer(node.lhs), self._integer(node.rhs)))
            case "unary":
                function, operand = {
                    operator.neg: (operator.mul, -1),
                    operator.invert: (operator.xor, -1),
                    operator.not_: (operator.eq, 0),
                }[node.fn]
                return Word(_binary(builder, function, self._integer(node.value), WORD(operand)))
            case "call" if not (node.kws or node.vararg):
                return CALLABLES[self._get(node.func)](builder, *map(self._get, node.args))
            case "getattr":
                return self._attribute(self._get(node.value), node.attr)
            case "getitem":
                place, holds = self._item(self._get(node.value), self._integer(node.index))
                return Word(builder.load(place) if holds is int else builder.ptrtoint(place, WORD), holds)
            case "build_tuple":
                return tuple(map(self._get, node.items))
            case "static_getitem":
                return self._get(node.value)[node.index]
            case "cast" | "getiter" | "exhaust_iter":
                return self._get(node.value)
            case "iternext":
                return self._next_index(self._get(node.value))
            case "pair_first" | "pair_second":
                return self._get(node.value)[node.op == "pair_second"]
        raise TypeError(f"{node.op} is not supported")

    def _attribute(self, owner: Any, name: str) -> Any:
        if not isinstance(owner, Word):
            return _constant(getattr(owner, name))
        if name == "address":
            return Word(owner.value)
        offset, holds, in_place = FIELDS[owner.holds][name]
        place = word_pointer(self.builder, owner.value, WORD(offset))
        return Word(self.builder.ptrtoint(place, WORD) if in_place else self.builder.load(place), holds)

    def _next_index(self, indices: _Range) -> tuple[Word, Word]:
        """And whether there is one."""
        builder, index = self.builder, self.builder.load(indices.next)
        builder.store(builder.add(index, indices.step), indices.next)
        before, after = (builder.icmp_signed(relation, index, indices.stop) for relation in "<>")
        exists = builder.select(builder.icmp_signed(">", indices.step, WORD(0)), before, after)
        return Word(index), Word(builder.zext(exists, WORD))


def _constant(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_constant, value))
    return Word(WORD(int(value))) if isinstance(value, int) else value


def lower(source: Callable[..., Any], function: ir.Function) -> None:
    """Give `function` the body of `source`, whose annotations are its signature."""
    _Lowering(source, function).run()
