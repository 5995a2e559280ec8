"""Where a circuit's weights enter it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from noisegrad.circuit import Observable, Operation
from noisegrad.circuit.symbols import sources
from noisegrad.engine import Model
from noisegrad.errors import NoisegradError


def primitives(operations: Iterable[Operation]) -> Iterator[Operation]:
    """The operations, with composite ones such as Rot replaced by their parts."""
    for op in operations:
        if op.kind.expand:
            yield from primitives(op.kind.expand(op.parameters, op.wires))
        else:
            yield op


def weights_of(operation: Operation) -> list[int]:
    """The flat indices of the weights that an operation depends on."""
    return sorted(index for source, index in sources(operation.parameters) if source == "weight")


def check_scalar(model: Model, takes: str) -> Observable:
    """The observable of a model that has just one, with weights and no inputs."""
    if not isinstance(model, Model):
        raise NoisegradError(f"{takes} a Model, such as task.model(noise), not a {type(model).__name__}.")
    if len(model.outputs) != 1 or not isinstance(model.outputs[0], Observable):
        raise NoisegradError(f"{takes} a model of one observable, such as Model(circuit, Z(0)).")
    if model.num_inputs:
        raise NoisegradError(f"{takes} a model without inputs. Fix them with circuit.bind(inputs=...).")
    if not model.circuit.num_weights:
        raise NoisegradError(f"{takes} a model with weights. Make some with circuit.weights(shape).")
    return model.outputs[0]
