"""Arithmetic on Qiskit's parameters, to and from arithmetic on our symbols."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from noisegrad.circuit.symbols import Expression, Scalar, walk
from noisegrad.errors import NoisegradError
from noisegrad.interop.extras import extra

with extra("qiskit"):
    from qiskit.circuit import Parameter, ParameterExpression

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
}
_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "asin", "acos", "atan", "exp", "log")},
    **{name: getattr(np, name) for name in ("arcsin", "arccos", "arctan")},
    "sqrt": lambda value: value**0.5,
    "abs": abs,
    "conj": operator.pos,
    "sign": lambda value: Expression("sign", value),
}
_MISSING_IN_QISKIT: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "mul": operator.mul,
    "reciprocal": lambda value: 1 / value,
    "sqrt": _FUNCTIONS["sqrt"],
    "tanh": lambda value: 1 - 2 / ((2 * value).exp() + 1),
}


@functools.cache
def _placeholder(index: int) -> Parameter:
    return Parameter(f"noisegrad_{index}")


def to_scalar(value: Any, symbols: Mapping[Parameter, Scalar]) -> Scalar:
    """A gate's parameter, with `symbols` in place of Qiskit's."""
    if isinstance(value, Parameter):
        return symbols[value]
    if not isinstance(value, ParameterExpression):
        return value
    if not value.parameters:
        return value.numeric()
    # Qiskit shows an expression's structure only as text, which can be parsed once its names are plain.
    plain = {old: _placeholder(i) for i, old in enumerate(sorted(value.parameters, key=lambda p: p.name))}
    names = {new.name: symbols[old] for old, new in plain.items()}
    return evaluate(str(value.subs(plain)), names, shown=value)


def evaluate(formula: str, names: Mapping[str, Any], shown: Any = None) -> Any:
    """The value of a formula in numbers, our symbols or Qiskit's parameters. It is parsed, never run."""

    def build(node: ast.expr) -> Any:
        match node:
            case ast.Constant(int() | float() as number):
                return float(number)
            case ast.Name(name):
                return names[name]
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](build(operand))
            case ast.BinOp(left, op, right):
                return _OPERATORS[type(op)](build(left), build(right))
            case ast.Call(ast.Name(name), [argument]):
                return _FUNCTIONS[name](build(argument))
        raise SyntaxError

    try:
        return build(ast.parse(formula, mode="eval").body)
    except (SyntaxError, KeyError, RecursionError):
        raise NoisegradError(
            f"Cannot use the angle {formula if shown is None else shown!s:.80}. It must be real, under a few "
            f"hundred terms long, and made of declared parameters, arithmetic and {', '.join(_FUNCTIONS)}."
        ) from None


def to_parameter(value: Scalar, leaf: Callable[[Expression], Parameter]) -> Any:
    """One of our parameters, with `leaf(symbol)` in place of each symbol."""
    done: dict[int, Any] = {}
    for node in walk([value]):
        operands = [done.get(id(arg), arg) for arg in node.args]
        if node.op in ("weight", "input"):
            done[id(node)] = leaf(node)
        else:
            done[id(node)] = (_MISSING_IN_QISKIT.get(node.op) or getattr(ParameterExpression, node.op))(
                *operands
            )
    return done.get(id(value), value)
