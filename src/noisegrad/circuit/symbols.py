"""Symbols for the values that a circuit receives at run time, and arithmetic on them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from numbers import Real
from typing import Any, NoReturn, TypeAlias

import numpy as np

from noisegrad.errors import NoisegradError

SOURCES = ("weight", "input", "strength")


class Expression:
    """A real number that is known only at run time.

    `op` is one of `SOURCES` with `args = (flat index,)`, "add" or "mul" with two operands, or the name
    of a NumPy function with one. The methods carry NumPy's names, so `np.sin(w)` works on arrays of symbols.
    """

    __slots__ = ("args", "op")

    def __init__(self, op: str, *args: Any) -> None:
        self.op = op
        self.args = args

    def _binary(self, op: str, other: object) -> Any:
        if isinstance(other, Expression):
            return Expression(op, self, other)
        if not isinstance(other, (float, Real)):
            return NotImplemented
        if not np.isfinite(number := float(other)):
            raise NoisegradError(f"Cannot combine {self} with {number}: use a finite number.")
        return Expression(op, number, self)

    def __add__(self, other: Scalar) -> Expression:
        return self._binary("add", other)

    def __mul__(self, other: Scalar) -> Expression:
        return self._binary("mul", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Expression:
        return Expression("mul", -1.0, self)

    def __pos__(self) -> Expression:
        return self

    def __sub__(self, other: Scalar) -> Expression:
        return self + -other

    def __rsub__(self, other: Scalar) -> Expression:
        return -self + other

    def __truediv__(self, other: Scalar) -> Expression:
        return self * (1 / other)

    def __rtruediv__(self, other: Scalar) -> Expression:
        return Expression("reciprocal", self) * other

    def __pow__(self, power: Scalar) -> Scalar:
        if isinstance(power, Expression) or power != int(power):
            return self.sqrt() if power == 0.5 else (self.log() * power).exp()
        if power < 0:
            return 1 / self**-power
        if power < 2:
            return self if power else 1.0
        half = self ** (power // 2)
        return half * half * self if power % 2 else half * half

    def __rpow__(self, base: float) -> Expression:
        return (self * np.log(base)).exp()

    def __abs__(self) -> Expression:
        return self * Expression("sign", self)

    def sin(self) -> Expression:
        return Expression("sin", self)

    def cos(self) -> Expression:
        return Expression("cos", self)

    def tan(self) -> Expression:
        return self.sin() / self.cos()

    def arcsin(self) -> Expression:
        return Expression("arcsin", self)

    def arccos(self) -> Expression:
        return np.pi / 2 - self.arcsin()

    def arctan(self) -> Expression:
        return Expression("arctan", self)

    def tanh(self) -> Expression:
        return Expression("tanh", self)

    def exp(self) -> Expression:
        return Expression("exp", self)

    def log(self) -> Expression:
        return Expression("log", self)

    def sqrt(self) -> Expression:
        return Expression("sqrt", self)

    def _refuse(self, *_: Any) -> NoReturn:
        raise NoisegradError(
            "A symbol has no value until the model runs, so a circuit cannot branch on it, compare it or "
            "pass it to `math`. Use arithmetic and NumPy's functions, such as np.sin."
        )

    __bool__ = __lt__ = __le__ = __gt__ = __ge__ = __float__ = __int__ = _refuse

    def __repr__(self) -> str:
        if self.op in SOURCES:
            return f"{'wxp'[SOURCES.index(self.op)]}[{self.args[0]}]"
        texts = [repr(a) if isinstance(a, Expression) else f"{a:.4g}" for a in self.args]
        if self.op == "add":
            return f"({texts[0]}+{texts[1]})"
        return "*".join(texts) if self.op == "mul" else f"{self.op}({texts[0]})"


Scalar: TypeAlias = float | Expression


def apply(function: str, value: Scalar) -> Scalar:
    """A NumPy function of one argument, by name, on a number or a symbol."""
    if isinstance(value, Expression):
        return Expression(function, value)
    return float(getattr(np, function)(value))


def walk(values: Iterable[Scalar]) -> Iterator[Expression]:
    """Every distinct expression within `values`, operands first. Long sums do not exhaust the stack."""
    seen: set[int] = set()
    stack = [(value, False) for value in values]
    while stack:
        node, ready = stack.pop()
        if isinstance(node, Expression) and id(node) not in seen:
            if ready or node.op in SOURCES:
                seen.add(id(node))
                yield node
            else:
                stack.append((node, True))
                stack.extend((arg, False) for arg in node.args)


def sources(values: Iterable[Scalar]) -> set[tuple[str, int]]:
    """The symbols that `values` depend on, as pairs such as `("weight", 3)`."""
    return {(node.op, node.args[0]) for node in walk(values) if node.op in SOURCES}


def substitute(values: Iterable[Scalar], leaf: Callable[[Expression], Scalar]) -> tuple[Scalar, ...]:
    """`values` with each symbol replaced by `leaf(symbol)`; what becomes constant is evaluated."""
    values = tuple(values)
    done: dict[int, Scalar] = {}
    for node in walk(values):
        if node.op in SOURCES:
            done[id(node)] = leaf(node)
            continue
        first, *rest = (done.get(id(arg), arg) for arg in node.args)
        if rest:
            done[id(node)] = first + rest[0] if node.op == "add" else first * rest[0]
        else:
            done[id(node)] = apply(node.op, first)
    return tuple(done.get(id(value), value) for value in values)
