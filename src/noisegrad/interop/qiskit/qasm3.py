"""Qiskit's OpenQASM 3 importer, extended to functions and powers in angles."""

from __future__ import annotations

import math
from typing import Any

from noisegrad.interop.extras import extra
from noisegrad.interop.qiskit.expressions import evaluate

with extra("qiskit"):
    import antlr4
    import openqasm3
    import qiskit_qasm3_import
    from antlr4.error.ErrorListener import ErrorListener
    from openqasm3 import ast, parser
    from openqasm3.visitor import QASMTransformer
    from qiskit import QuantumCircuit
    from qiskit.circuit import Parameter

_CONSTANTS = {"pi": math.pi, "π": math.pi, "tau": math.tau, "τ": math.tau, "euler": math.e}


class _Hoist(QASMTransformer):
    """Puts a new input in place of each function or power. `formulas` says what those inputs stand for."""

    def __init__(self) -> None:
        self.formulas: dict[str, str] = {}
        self.scoped = False

    def visit_FunctionCall(self, node: ast.Expression) -> ast.Expression:
        if self.scoped:
            return node
        self.generic_visit(node)
        name = ast.Identifier(f"_noisegrad_{len(self.formulas)}")
        self.formulas[name.name] = openqasm3.dumps(node)
        return name

    def visit_BinaryExpression(self, node: ast.BinaryExpression) -> ast.QASMNode:
        if node.op.name == "**":
            return self.visit_FunctionCall(node)
        whole = isinstance(node.lhs, ast.IntegerLiteral) and isinstance(node.rhs, ast.IntegerLiteral)
        if node.op.name == "/" and whole:
            a, b = node.lhs.value, node.rhs.value  # type: ignore[attr-defined]
            if b and a % b:
                raise ValueError(
                    f"{a}/{b} is an integer division there, which gives {a // b}. Write {a}.0/{b}."
                )
        return self.generic_visit(node)

    def visit_QuantumGateDefinition(self, node: ast.Statement) -> ast.Statement:
        """Names in here may be local, so formulas cannot be lifted out."""
        outer, self.scoped = self.scoped, True
        self.generic_visit(node)
        self.scoped = outer
        return node

    visit_ForInLoop = visit_QuantumGateDefinition


class _Stop(ErrorListener):
    def syntaxError(
        self, _stage: Any, token: Any, line: int, _column: int, message: str, _error: Any
    ) -> None:
        raise SyntaxError(
            f"line {line}: unexpected {token.text!r:.40}." if token else f"line {line}: {message}."
        )


def _syntax_tree(text: str, mode: antlr4.PredictionMode) -> ast.Program:
    """As `openqasm3.parse`, which has no choice of mode and prints its errors."""
    lexer = parser.qasm3Lexer(antlr4.InputStream(text))
    reader = parser.qasm3Parser(antlr4.CommonTokenStream(lexer))
    reader._interp.predictionMode = mode
    for stage in (lexer, reader):
        stage.removeErrorListeners()
        stage.addErrorListener(_Stop())
    return parser.QASMNodeVisitor().visitProgram(reader.program())


def parse(text: str) -> tuple[QuantumCircuit, list[Parameter]]:
    """The circuit, and its parameters in the order of their declarations."""
    try:  # The quick mode is six times faster and right about what it accepts, but it may reject valid text.
        program = _syntax_tree(text, antlr4.PredictionMode.SLL)
    except SyntaxError:
        program = _syntax_tree(text, antlr4.PredictionMode.LL)
    if (program.version or "3").partition(".")[0] != "3":
        raise ValueError(f"it says that its version is {program.version}. Use 2 or 3.")
    hoist = _Hoist()
    declared = [s.identifier.name for s in program.statements if isinstance(s, ast.IODeclaration)]
    hoist.visit(program)
    program.statements[:0] = [
        ast.IODeclaration(ast.IOKeyword.input, ast.FloatType(), ast.Identifier(name))
        for name in hoist.formulas
    ]
    circuit = qiskit_qasm3_import.convert(program)
    used = {parameter.name: parameter for parameter in circuit.parameters}
    values: dict[str, Any] = {name: used[name] if name in used else Parameter(name) for name in declared}
    for name, formula in hoist.formulas.items():
        values[name] = evaluate(formula, _CONSTANTS | values)
    circuit.assign_parameters(
        {used[name]: values[name] for name in hoist.formulas if name in used}, inplace=True
    )
    return circuit, [values[name] for name in declared]
