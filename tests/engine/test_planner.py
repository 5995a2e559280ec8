"""The planner's choices: they change no number, so only these tests notice a bad one."""

import gc
import itertools
import random

import numpy as np
import pytest
from engine_circuits import mean_z, ring

import noisegrad as ng
from noisegrad.engine.backends.density import plan
from noisegrad.engine.backends.density.codegen.arena import Arena, OutOfRoom
from noisegrad.engine.backends.density.codegen.passes import Buffer, take_for_pass
from noisegrad.engine.backends.density.lower import lower
from noisegrad.engine.backends.density.planning import graph, search
from noisegrad.engine.backends.density.planning.cones import LightCones
from noisegrad.engine.backends.density.tape import TensorTape
from noisegrad.engine.backends.density.tensors import Symbolic, open_legs


def chain(wires, layers):
    circuit = ng.Circuit(len(wires))
    for angles in circuit.weights((layers, len(wires), 3)):
        for wire, three in zip(wires, angles):
            circuit.rot(*three, wire)
        for a, b in itertools.pairwise(wires):
            circuit.cnot(a, b)
    return circuit


def test_the_numbering_of_a_wide_chain_does_not_matter():
    numberings = list(range(120)), np.random.default_rng(0).permutation(120).tolist()
    plain, shuffled = (ng.Model(chain(wires, 4), ng.Zeros(wires)).plan for wires in numberings)
    assert shuffled.live_qubits == plain.live_qubits <= 6
    assert shuffled.flops < 1.3 * plain.flops


def test_the_terms_of_a_deep_circuit_share_one_state():
    one, many = (ng.Model(ring(8, 8), cost).plan for cost in (ng.Z(0), mean_z(8)))
    assert many.flops < 2 * one.flops


def test_a_tensor_in_use_is_never_evicted():
    first, second = (Buffer({0: 16}, {0: 1}, 16, Symbolic.constant({0: 16}, np.ones(16))) for _ in range(2))
    arena = Arena(16, lambda *_: None)
    assert arena.need(first) == arena.need(second) == [0]
    with pytest.raises(OutOfRoom):
        arena.need(first, second)


def test_a_block_overtakes_only_what_it_is_independent_of_and_only_if_the_tile_does_not_grow():
    def block(*legs):
        return Symbolic.constant(dict.fromkeys(legs, 4), np.ones(4 ** len(legs)))

    first, too_wide, free = block(0, 20), block(1, 2, 3, 4, 21), block(5, 22)
    dependent, growing = block(20, 21), block(23)
    waiting = [first, too_wide, dependent, growing, free][::-1]
    assert take_for_pass(dict.fromkeys(range(10), 4), waiting) == [first, free]
    assert waiting[::-1] == [too_wide, dependent, growing]


@pytest.mark.parametrize("limit", [16, 256, 4096])
def test_clusters_keep_the_sizes_and_links_of_their_tensors(limit):
    circuit, rng = ring(9, 3), random.Random(limit)
    blocks = lower(TensorTape(circuit.num_weights, 0, 0), circuit.operations, 9).blocks
    parts = LightCones(blocks).network(dict.fromkeys([0, 4, 5], 15)).split
    clusters = graph.merge(graph.clusters_of(parts, graph.shape_of(parts), 0), limit, rng)
    legs = {i: part.tensor.legs for i, part in enumerate(parts)}
    for new, (i, j) in enumerate(clusters.merges, len(parts)):
        legs[new] = open_legs(legs.pop(i), legs.pop(j))
    assert legs.keys() == clusters.graph.keys()
    for i, node in clusters.graph.items():
        shared = {j: sum(np.log2(legs[i][leg]) for leg in legs[i] if leg in legs[j]) for j in legs if j != i}
        assert node.links == pytest.approx({j: bits for j, bits in shared.items() if bits})
        assert node.bits == pytest.approx(np.log2([1, *legs[i].values()]).sum())


def test_too_many_operations_are_refused_before_planning(monkeypatch):
    monkeypatch.setattr(plan, "MAX_OPERATIONS", 50)
    monkeypatch.setattr(plan, "lower", None)
    model = ng.Model(ring(4, 10), ng.Z(0))
    with pytest.raises(ng.TooLargeError, match=r"operations, noise included.*at most 50"):
        model(np.zeros(model.circuit.weight_shape))


@pytest.mark.parametrize("enabled", [False, True])
def test_planning_leaves_the_garbage_collector_as_it_was(enabled):
    (gc.enable if enabled else gc.disable)()
    try:
        assert ng.Model(ring(3, 2), ng.Z(0)).plan.fits
        assert gc.isenabled() == enabled
    finally:
        gc.enable()


def test_models_of_one_circuit_share_a_sampler_and_others_do_not():
    circuit = ng.Circuit(16).x(0).bit_flip(0.0, 0)
    model = ng.Model(circuit, ng.Z(0))
    same, other = model.derive(circuit, ng.Z(1)), model.derive(circuit.copy().x(1), ng.Z(1))
    assert [each.sample(shots=1).sum() for each in (model, same, other)] == [1, 1, 2]
    assert same._samplers is model._samplers


def reuploading(qubits, layers):
    circuit = ng.Circuit(qubits)
    features = circuit.inputs(qubits)
    for layer in circuit.weights((layers, qubits, 2)):
        for wire, (z_angle, y_angle) in enumerate(layer):
            circuit.ry(features[wire], wire).rz(z_angle, wire).ry(y_angle, wire)
        for wire in [*range(0, qubits - 1, 2), *range(1, qubits - 1, 2)]:
            circuit.cz(wire, wire + 1)
    return ng.Model(circuit, [ng.Z(wire) for wire in range(qubits)], "depolarizing:0.01@entanglers")


def test_the_cones_of_a_plan_share_one_allowance_for_searching(monkeypatch):
    monkeypatch.setattr(search, "_FULL_SEARCH", 0.2)
    monkeypatch.setattr(search, "_BRIEF_SEARCH", 0.0)
    survey = plan.make_survey(reuploading(14, 6)._simulations._problem(False, 128))
    survey.candidate.record()
    counted_seconds = [each._spent for each in survey.planner._searches.values()]
    assert np.count_nonzero(counted_seconds) > 3
    assert sum(counted_seconds) <= 0.2


def test_the_same_circuit_always_gets_the_same_plan():
    first, second = (reuploading(6, 6).plan for _ in range(2))
    assert first == second
