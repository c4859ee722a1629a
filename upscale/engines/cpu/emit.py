"""A thin layer over llvmlite, so that kernels read like the loops that they emit."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

INT, INT32, INT16, FLOAT = ir.IntType(64), ir.IntType(32), ir.IntType(16), ir.FloatType()
ENTRY_POINT = "kernel"
Type = Any  # llvmlite ships no annotations


def _operator(for_ints: str, for_floats: str = "") -> Callable[[Value, Operand], Value]:
    def apply(self: Value, other: Operand) -> Value:
        element = getattr(self.type, "element", self.type)
        method = getattr(self.code.builder, for_floats if element == FLOAT else for_ints)
        return self.code.wrap(method(self.raw, self.code.value(other, self.type).raw))

    return apply


def _comparison(sign: str) -> Callable[[Value, Operand], Value]:
    def apply(self: Value, other: Operand) -> Value:
        builder, element = self.code.builder, getattr(self.type, "element", self.type)
        compare = builder.fcmp_ordered if element == FLOAT else builder.icmp_signed
        return self.code.wrap(compare(sign, self.raw, self.code.value(other, self.type).raw))

    return apply


class Value:
    """A number or vector in the emitted code. Addresses are plain 64-bit integers."""

    def __init__(self, code: Code, raw: Any) -> None:
        self.code, self.raw, self.type = code, raw, raw.type

    __add__, __sub__ = _operator("add", "fadd"), _operator("sub", "fsub")
    __mul__, __truediv__ = _operator("mul", "fmul"), _operator("sdiv", "fdiv")
    __and__, __or__ = _operator("and_"), _operator("or_")
    __lshift__, __rshift__ = _operator("shl"), _operator("lshr")
    __lt__, __gt__, equals = _comparison("<"), _comparison(">"), _comparison("==")

    def nonzero(self) -> Value:
        return _comparison("!=")(self, 0)

    def unsigned_max(self, other: Operand) -> Value:
        name = f"llvm.umax.v{self.type.count}{self.type.element}"
        return self.code.intrinsic(name, self.type, self, self.code.value(other, self.type))

    def choose(self, then: Operand, otherwise: Operand, kind: Type = INT) -> Value:
        options = (self.code.value(option, kind).raw for option in (then, otherwise))
        return self.code.wrap(self.code.builder.select(self.raw, *options))

    def at_least(self, other: Operand) -> Value:
        return (self > other).choose(self, other, self.type)

    def at_most(self, other: Operand) -> Value:
        return (self < other).choose(self, other, self.type)

    def cast(self, how: str, kind: Type) -> Value:
        return self.code.wrap(getattr(self.code.builder, how)(self.raw, kind))

    def as_lanes(self, element: Type) -> Value:
        """The same bits, as a vector of this element."""
        before, after = (getattr(kind, "width", 32) for kind in (self.type.element, element))
        return self.cast("bitcast", ir.VectorType(element, self.type.count * before // after))

    def spread(self, lanes: int) -> Value:
        builder, vector = self.code.builder, ir.VectorType(self.type, lanes)(ir.Undefined)
        first = builder.insert_element(vector, self.raw, INT32(0))
        return self.code.wrap(
            builder.shuffle_vector(first, vector, ir.VectorType(INT32, lanes)(None))
        )

    def shuffled(self, lanes: Collection[int], more: Value | None = None) -> Value:
        """These lanes of this vector followed by `more`, or by zeros."""
        order = ir.VectorType(INT32, len(lanes))([int(lane) for lane in lanes])
        rest = more.raw if more else self.type(None)
        return self.code.wrap(self.code.builder.shuffle_vector(self.raw, rest, order))

    def multiply_add(self, factor: Value, total: Operand) -> Value:
        name = f"llvm.fmuladd.v{self.type.count}f32"
        return self.code.intrinsic(name, self.type, self, factor, self.code.value(total, self.type))

    def pointer(self, kind: Type) -> Any:
        return self.code.builder.inttoptr(self.raw, kind.as_pointer())

    def load(self, kind: Type = INT) -> Value:
        return self.code.wrap(self.code.builder.load(self.pointer(kind), align=1))

    def store(self, value: Value) -> None:
        self.code.builder.store(value.raw, self.pointer(value.type), align=1)

    def item(self, index: Operand) -> Value:
        """Entry `index` of the table of 64-bit integers at this address."""
        return (self + self.code.value(index) * 8).load()

    def acquire(self) -> Value:
        return self.code.wrap(self.code.builder.load_atomic(self.pointer(INT), "acquire", 8))

    def release(self, value: Value) -> None:
        self.code.builder.store_atomic(value.raw, self.pointer(INT), "release", 8)

    def prefetch(self, to_write: bool) -> None:
        use, keep_near, data = (self.code.value(flag, INT32) for flag in (int(to_write), 3, 1))
        address = self.code.wrap(self.pointer(ir.IntType(8)))
        self.code.intrinsic("llvm.prefetch.p0", ir.VoidType(), address, use, keep_near, data)

    def call(self, *arguments: Operand) -> None:
        """Call the function at this address."""
        signature = ir.FunctionType(ir.VoidType(), [INT] * len(arguments))
        self.code.builder.call(self.pointer(signature), [self.code.value(a).raw for a in arguments])


Operand = Value | int | float


class Variable:
    """A value that changes. The compiler keeps it in a register."""

    def __init__(self, initial: Value) -> None:
        self._code = initial.code
        with self._code.builder.goto_entry_block():
            self._slot = self._code.builder.alloca(initial.type)
        self.value = initial

    @property
    def value(self) -> Value:
        return self._code.wrap(self._code.builder.load(self._slot))

    @value.setter
    def value(self, value: Value) -> None:
        self._code.builder.store(value.raw, self._slot)


class Code:
    """One function of integer arguments, in a module of its own."""

    def __init__(self, arguments: int) -> None:
        self.module = ir.Module()
        function = ir.Function(
            self.module, ir.FunctionType(ir.VoidType(), [INT] * arguments), ENTRY_POINT
        )
        function.attributes.add("nounwind")
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.arguments = [self.wrap(argument) for argument in function.args]

    def wrap(self, raw: Any) -> Value:
        return Value(self, raw)

    def value(self, operand: Operand, kind: Type = INT) -> Value:
        return operand if isinstance(operand, Value) else self.wrap(kind(operand))

    def table(self, numbers: Sequence[int]) -> Value:
        """The address of a constant table of 64-bit integers."""
        kind = ir.ArrayType(INT, len(numbers))
        table = ir.GlobalVariable(self.module, kind, self.module.get_unique_name("table"))
        table.initializer, table.global_constant = kind(list(numbers)), True
        table.linkage = "private"
        return self.wrap(self.builder.ptrtoint(table, INT))

    def intrinsic(self, name: str, result: Type, *arguments: Value) -> Value:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        function = self.module.globals.get(name) or ir.Function(self.module, signature, name)
        return self.wrap(self.builder.call(function, [argument.raw for argument in arguments]))

    @contextmanager
    def repeat(self, condition: Callable[[], Value]) -> Iterator[None]:
        """`while condition():`, tested at the loop's foot so that each round takes one branch."""
        body, after = (self.builder.append_basic_block() for _ in range(2))
        self.builder.cbranch(condition().raw, body, after)
        self.builder.position_at_end(body)
        yield
        self.builder.cbranch(condition().raw, body, after)
        self.builder.position_at_end(after)

    @contextmanager
    def count(self, start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Value]:
        counter = Variable(self.value(start))
        with self.repeat(lambda: counter.value < stop):
            current = counter.value
            yield current
            counter.value = current + step

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        with self.builder.if_then(condition.raw):
            yield

    def fields(self, record: Value, names: Sequence[str]) -> dict[str, Value]:
        return {name: record.item(index) for index, name in enumerate(names)}

    def finish(self) -> str:
        self.builder.ret_void()
        return str(self.module)
