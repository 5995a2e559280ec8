"""Symbols for the values that a circuit receives at run time, and arithmetic on them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from numbers import Number, Real
from typing import Any, NoReturn, TypeAlias

import numpy as np

from noisegrad.errors import NoisegradError

SOURCES = ("weight", "input", "strength")
_SHOWN = 200  # characters at each end of a formula


class Expression:
    """A real number that is known only at run time.

    `op` is one of `SOURCES` with `args = (flat index,)`, "add" or "mul" with two operands, or the name
    of a NumPy function with one. The methods carry NumPy's names, so `np.sin(w)` works on arrays of symbols.
    """

    __slots__ = ("_owner", "args", "op")

    def __init__(self, op: str, *args: Any, owner: tuple = ()) -> None:
        self.op = op
        self.args = args
        self._owner = owner  # of a weight: the circuit's arrays. Without one, it fits any circuit.

    def __reduce__(self) -> tuple[Callable[..., Expression], tuple]:
        """Pickle would recurse through a long sum."""
        return _unpickled, (tabulate([self])[0],)

    def _binary(self, op: str, other: object) -> Any:
        if isinstance(other, Expression):
            return Expression(op, self, other)
        if not isinstance(other, (float, Real)):
            return NotImplemented
        number = float(other)
        if not math.isfinite(number):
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
        if isinstance(power, Expression) or (power % 1 and power != 0.5):
            return (self.log() * power).exp()
        if power == 0.5:
            return self.sqrt()
        if power < 0:
            return 1 / self**-power
        if power < 2:
            return self if power else 1.0
        # Whole powers go by repeated squaring, which unlike the logarithm also suits a negative base.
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

    def __eq__(self, other: object) -> bool:
        if self is not other and isinstance(other, (Expression, Number)):
            self._refuse()
        return True if self is other else NotImplemented

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        """The formula, with the middle of a long one left out."""
        texts: dict[int, str] = {}
        for node in walk([self]):
            if node.op in SOURCES:
                text = f"{'wxp'[SOURCES.index(node.op)]}[{node.args[0]}]"
            elif node.op == "mul" and isinstance(node.args[0], float) and node.args[0] == -1:
                text = f"-{texts[id(node.args[1])]}"
            else:
                parts = [texts.get(id(arg)) or f"{arg:.4g}" for arg in node.args]
                forms = {"add": "({}+{})", "mul": "{}*{}"}
                text = forms.get(node.op, node.op + "({})").format(*parts)
            texts[id(node)] = text if len(text) <= 2 * _SHOWN else f"{text[:_SHOWN]}…{text[-_SHOWN:]}"
        return texts[id(self)]


Scalar: TypeAlias = float | Expression


def apply(function: str, value: Scalar) -> Scalar:
    """A NumPy function of one argument, by name, on a number or a symbol."""
    if isinstance(value, Expression):
        return Expression(function, value)
    with np.errstate(all="ignore"):  # a step may be infinite, as in 0**1.5; operations refuse such a result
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


def as_power(node: Expression) -> tuple[Expression, Scalar] | None:
    """The base and exponent, if `node` is exp(log(base) · exponent), which is how `**` is written."""
    if node.op != "exp":
        return None
    product = node.args[0]
    if not isinstance(product, Expression) or product.op != "mul":
        return None
    for logarithm, exponent in (product.args, product.args[::-1]):
        if isinstance(logarithm, Expression) and logarithm.op == "log":
            return logarithm.args[0], exponent
    return None


def combine(op: str, *operands: Scalar) -> Scalar:
    """One step of an expression. With constant operands it is evaluated."""
    if len(operands) == 1:
        return apply(op, operands[0])
    return operands[0] + operands[1] if op == "add" else operands[0] * operands[1]


def substitute(
    values: Iterable[Scalar], leaf: Callable[[Expression], Scalar], step: Callable[..., Scalar] = combine
) -> tuple[Scalar, ...]:
    """`values` with each symbol replaced by `leaf(symbol)`, and rebuilt by `step(op, *operands)`."""
    values = tuple(values)
    done: dict[int, Scalar] = {}
    for node in walk(values):
        if node.op in SOURCES:
            done[id(node)] = leaf(node)
        else:
            done[id(node)] = step(node.op, *(done.get(id(arg), arg) for arg in node.args))
    return tuple(done.get(id(value), value) for value in values)


def tabulate(values: Iterable[Scalar]) -> tuple[list[list], list]:
    """A flat table of the expressions within `values`, operands first, and `values` in terms of it.

    A row is `[op, *operands]`, or `[source, index, owner]`, and `[n]` refers to row n.
    """
    values = tuple(values)
    nodes = list(walk(values))
    numbers = {id(node): number for number, node in enumerate(nodes)}

    def refer(operands: tuple) -> list:
        return [[numbers[id(arg)]] if isinstance(arg, Expression) else float(arg) for arg in operands]

    rows = []
    for node in nodes:
        if node.op in SOURCES:
            rows.append([node.op, node.args[0], node._owner])
        else:
            rows.append([node.op, *refer(node.args)])
    return rows, refer(values)


def untabulate(rows: Iterable[list], values: Iterable) -> list[Scalar]:
    """The reverse of `tabulate`."""
    nodes: list[Expression] = []

    def resolve(operands: Iterable) -> list[Scalar]:
        return [nodes[value[0]] if isinstance(value, list) else float(value) for value in operands]

    for op, *rest in rows:
        source = op in SOURCES
        nodes.append(Expression(op, rest[0], owner=rest[1]) if source else Expression(op, *resolve(rest)))
    return resolve(values)


def _unpickled(rows: list[list]) -> Any:
    return untabulate(rows, [[-1]])[0]
