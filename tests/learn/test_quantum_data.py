"""Complex amplitudes and density matrices as the inputs of models, tasks and studies."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import noisegrad as ng
from noisegrad._util.fingerprint import fingerprint

EXAMPLES = Path(__file__).parents[2] / "examples"
NOISE = ng.NoiseModel().add("amplitude_damping", 0.05, after="gates").add("readout", 0.02)
OUTPUTS = [ng.Y(0), ng.X(0) @ ng.Y(1) + 0.5 * ng.Z(1)]
FORMS = ["amplitude", "density"]


def random_states(form, rows, size=4, seed=0):
    rng = np.random.default_rng(seed)
    if form == "amplitude":
        return rng.normal(size=(rows, size, 2)) @ [1, 1j]
    roots = rng.normal(size=(rows, size, 2, 2)) @ [1, 1j]
    matrices = roots @ roots.conj().swapaxes(1, 2)
    return 0.9 * matrices / np.trace(matrices, axis1=1, axis2=2)[:, None, None] + 0.1 * np.eye(size) / size


def network(form, qubits=2):
    return getattr(ng.encoding, form)(qubits) + ng.ansatz.strongly_entangling(qubits, 2)


def weights_for(model):
    return np.random.default_rng(1).normal(size=model.weight_shape)


def as_constant(form, state, qubits=2):
    start = ng.Circuit(qubits)
    prepare = start.prepare if form == "amplitude" else start.prepare_density
    return prepare(state, range(qubits)) + ng.ansatz.strongly_entangling(qubits, 2)


@pytest.mark.parametrize(("qubits", "noise"), [(2, NOISE), (3, None), (6, None)])
@pytest.mark.parametrize("form", FORMS)
def test_a_state_as_input_is_that_state_prepared(form, qubits, noise):
    states = random_states(form, 3, 2**qubits)
    model = ng.Model(network(form, qubits), OUTPUTS, noise)
    weights = weights_for(model)
    constants = [ng.Model(as_constant(form, state, qubits), OUTPUTS, noise) for state in states]
    expected = np.array([constant(weights) for constant in constants])
    np.testing.assert_allclose(model(weights, states), expected, atol=1e-12)
    np.testing.assert_allclose(model(weights, states[0].tolist()), expected[0], atol=1e-12)
    np.testing.assert_allclose(model.lockstep([weights] * 2, [states] * 2), [expected] * 2, atol=1e-12)
    np.testing.assert_allclose(model.state(weights, states, [0])[1], constants[1].state(weights, None, [0]))


@pytest.mark.parametrize("form", FORMS)
def test_every_derivative_agrees_with_differences(form):
    states = random_states(form, 3)
    direction = random_states(form, 3, seed=5) - states
    model = ng.Model(network(form), OUTPUTS, NOISE)
    weights = weights_for(model)
    change = (model(weights, states + 1e-6 * direction) - model(weights, states - 1e-6 * direction)) / 2e-6
    np.testing.assert_allclose(model.jvp(weights, None, states, d_inputs=direction)[1], change, atol=1e-8)
    pullback = model.vjp(weights, states)[1]
    d_weights, d_states = pullback(np.ones((3, 2)))
    assert d_states.shape == states.shape
    assert np.vdot(d_states, direction).real == pytest.approx(change.sum(), abs=1e-8)
    for_weights, for_states = model.jacobian(weights, states)
    np.testing.assert_allclose(for_states.sum(axis=1), d_states, atol=1e-12)
    np.testing.assert_allclose(for_weights.sum(axis=(0, 1)), d_weights, atol=1e-12)

    constant = ng.Model(as_constant(form, states[0]), OUTPUTS, NOISE)
    np.testing.assert_allclose(model.hessian(weights, states)[0], constant.hessian(weights), atol=1e-12)
    fisher = ng.fisher_information(model, weights, states)
    np.testing.assert_allclose(fisher[0], ng.fisher_information(constant, weights), atol=1e-9)
    harm = model.vjp(weights, states[0])[1].strengths([1, 1])
    np.testing.assert_allclose(harm, constant.vjp(weights)[1].strengths([1, 1]), atol=1e-12)


@pytest.mark.parametrize("method", ["trajectories:4000", "pauli:1e-8", "mpo:16"])
@pytest.mark.parametrize("form", FORMS)
def test_approximate_methods(form, method):
    states = random_states(form, 2)
    model = ng.Model(network(form), OUTPUTS, NOISE)
    weights = weights_for(model)
    if form == "density" and method.startswith("trajectories"):
        with pytest.raises(ng.NoisegradError, match="cannot start from a density matrix"):
            model.using(method)(weights, states)
    else:
        np.testing.assert_allclose(model.using(method)(weights, states), model(weights, states), atol=0.05)


def test_samples_and_shots_see_the_phase():
    turn = ng.Circuit(1).sdg(0).h(0)  # from Y to Z
    plus_i = np.array([1, 1j]) / np.sqrt(2)
    projector = np.outer(plus_i, plus_i.conj())
    amplitude = ng.Model(ng.encoding.amplitude(1) + turn, ng.Z(0))
    assert not amplitude.sample(inputs=plus_i, shots=20).any()
    assert amplitude.sample(inputs=[plus_i.conj()], shots=20).all()
    assert ng.Sampled(ng.Model(ng.encoding.density(1) + turn, ng.Z(0)), 20)(inputs=projector) == 1
    with pytest.raises(ng.NoisegradError, match="complex_valued=True"):
        ng.Sampled(amplitude, 20)(inputs=plus_i)
    declared = ng.Model(ng.encoding.amplitude(1, complex_valued=True) + turn, ng.Z(0))
    assert ng.Sampled(declared, 20)(inputs=plus_i) == 1


def test_padded_amplitudes_and_pauli_expectations():
    padded = ng.Model(ng.encoding.amplitude(3, features=3), ng.PauliExpectations([0, 1]))
    state = np.array([0.6, 0.8j, 0, 0])
    expectations = padded(inputs=state[:3])
    loaded = ng.Model(ng.encoding.density(3, features=4), ng.Z(0)).state(inputs=expectations, wires=[0, 1])
    np.testing.assert_allclose(loaded, np.outer(state, state.conj()), atol=1e-12)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ([[0.5, 0.1], [0.2, 0.5]], "conjugate transpose"),
        ([[0.5, 0], [0, 0.6]], "trace that differs"),
        ([[0.5, 0.6j], [-0.6j, 0.5]], "eigenvalue below 0"),
        ([[np.nan, 0], [0, 1]], "NaN"),
        ([0.5, 0, 0, 0.5], "read as Pauli expectations"),
        (np.eye(3) / 3, r"takes \(batch, 2, 2\)"),
    ],
)
def test_what_is_no_density_matrix_is_refused(matrix, message):
    circuit = ng.encoding.density(1) + ng.ansatz.hardware_efficient(1, 1)
    with pytest.raises(ng.NoisegradError, match=message):
        ng.Model(circuit, ng.Z(0))(np.zeros(2), matrix)
    with pytest.raises(ng.NoisegradError, match=message):
        ng.Classification(circuit, [matrix] * 8, [0, 1] * 4)


def test_complex_numbers_are_never_cast_to_real():
    states = random_states("amplitude", 8, size=2)
    angles = ng.encoding.angle(2) + ng.ansatz.hardware_efficient(2, 1)
    both = ng.encoding.amplitude(2, features=2) + angles
    for circuit in (angles, both):
        with pytest.raises(ng.NoisegradError, match="complex"):
            ng.Model(circuit, ng.Z(0))(np.zeros(4), states)
        with pytest.raises(ng.NoisegradError, match="complex"):
            ng.Classification(circuit, states, [0, 1] * 4)
        with pytest.raises(ng.NoisegradError, match="complex"):
            ng.CustomTask(circuit, ng.Z(0), np.square, inputs=states)
        with pytest.raises(ng.NoisegradError, match="complex"):
            ng.fit(states, [0, 1] * 4, circuit=circuit)


def test_a_custom_task_refuses_a_value_of_complex_amplitudes():
    circuit = ng.encoding.amplitude(2) + ng.ansatz.hardware_efficient(2, 1)
    outputs = [ng.Z(0), ng.Value(circuit.inputs()[0])]
    states = random_states("amplitude", 2)
    ng.CustomTask(circuit, outputs, np.square, inputs=states.real)
    for rows in [{"inputs": states}, {"inputs": states.real, "validation": (states, None)}]:
        with pytest.raises(ng.NoisegradError, match="cannot depend on complex"):
            ng.CustomTask(circuit, outputs, np.square, **rows)


def test_what_cannot_take_states_says_so():
    load = ng.encoding.amplitude(2)
    with pytest.raises(ng.NoisegradError, match="cannot depend on complex"):
        ng.Model(load, ng.Value(load.inputs()[0]))(inputs=random_states("amplitude", 2))
    with pytest.raises(ng.NoisegradError, match=r"shape \(8, 4, 4\), but the circuit takes \(batch, 4\)"):
        ng.fit(random_states("density", 8), [0, 1] * 4, encoding="amplitude")
    with pytest.raises(ng.NoisegradError, match=r"shape \(8, 4, 4\), but the circuit takes \(batch, 4\)"):
        ng.Model(load, ng.Z(0))(inputs=random_states("density", 8))
    with pytest.raises(ng.NoisegradError, match="number of features"):
        ng.fit(np.ones((8, 2**14)), [0, 1] * 4)


@pytest.mark.parametrize("form", FORMS)
def test_binding_a_state(form):
    (state,) = random_states(form, 1)
    model = ng.Model(network(form), OUTPUTS)
    weights = weights_for(model)
    assert ng.Model(network(form).bind(weights, state), OUTPUTS)() == pytest.approx(model(weights, state))
    with pytest.raises(ng.NoisegradError, match="read as Pauli expectations"):
        ng.encoding.density(1).bind(inputs=[0.5, 0, 0, 0.5])


def labelled_by_phase(form, rows=60):
    """States whose class is the sign of ⟨Y⟩ on qubit 0, which their real parts do not show."""
    states = random_states(form, 3 * rows)
    signal = ng.Model(getattr(ng.encoding, form)(2), ng.Y(0))(inputs=states)
    clearest = np.argsort(-abs(signal))[:rows]
    return states[clearest], signal[clearest] > 0


@pytest.mark.parametrize("form", FORMS)
def test_classification_takes_states_as_they_are(form):
    states, labels = labelled_by_phase(form)
    task = ng.Classification(network(form), states, labels)
    assert ng.train(task, "depolarizing:0.01", steps=60).final["validation_accuracy"][0] > 0.9
    assert (task.scaler(0)(task.features) == task.features).all()
    assert fingerprint(task) != fingerprint(ng.Classification(network(form), states.conj(), labels))
    for option in ({"scaling": "standard"}, {"layer_before": True}):
        with pytest.raises(ng.NoisegradError, match="are quantum states"):
            ng.Classification(network(form), states, labels, **option)


def test_real_training_rows_beside_complex_held_out_ones():
    states = random_states("amplitude", 4)
    task = ng.CustomTask(
        network("amplitude"), ng.Y(0), lambda y: y, inputs=states.real, validation=(states, None)
    )
    training = ng.train(task, steps=1)
    expected = ng.Model(network("amplitude"), ng.Y(0))(training.weights[0], states).mean()
    assert training.final["validation_cost"][0] == pytest.approx(expected)


@pytest.mark.parametrize("form", FORMS)
def test_fit_saves_a_model_of_states(form, tmp_path):
    states, labels = labelled_by_phase(form)
    predictor = ng.fit(states, labels, steps=60, layers=2, ansatz="strongly-entangling")
    assert (predictor.predict(states) == labels).mean() > 0.9
    np.testing.assert_allclose(predictor.scores(states[0]), predictor.scores(states[:1]))
    predictor.save(tmp_path)
    np.testing.assert_array_equal(ng.Predictor.load(tmp_path).scores(states), predictor.scores(states))


@pytest.mark.parametrize("form", FORMS)
def test_scikit_learn(form):
    from sklearn.model_selection import cross_val_score

    from noisegrad.sklearn import QNNClassifier

    classifier = QNNClassifier(encoding=form, ansatz="strongly-entangling", layers=2, steps=60)
    assert cross_val_score(classifier, *labelled_by_phase(form), cv=2, error_score="raise").min() > 0.8


@pytest.mark.parametrize("form", FORMS)
def test_a_study_of_states(form, tmp_path):
    study = ng.Study(
        task={"kind": "classify"},
        data={"source": labelled_by_phase(form)},
        circuit={"encoding": form, "qubits": 2, "ansatz": "strongly-entangling"},
        train={"steps": 60, "seeds": 2},
    )
    assert study.run(tmp_path, workers=1).runs.test_accuracy.min() > 0.8


def test_more_amplitudes_than_a_table_has_columns():
    states = random_states("amplitude", 8, size=2**14).real
    task = ng.Classification(ng.encoding.amplitude(14) + ng.ansatz.qcnn(14), states, [0, 1] * 4)
    assert (task.scaler(0)(task.features) == states).all()


def test_a_qcnn_learns_the_phase_of_ground_states():
    training = runpy.run_path(EXAMPLES / "ground_state_phases.py")["main"](qubits=6, rows=20)
    assert training.final["validation_accuracy"][0] >= 0.8


def test_an_autoencoder_compresses_mixed_states():
    training = runpy.run_path(EXAMPLES / "quantum_autoencoder.py")["main"](steps=80)
    assert training.final["validation_trash_fidelity"][0] > 0.95
