"""Train a Qiskit circuit on two Iris species under a chip's calibration, and export it as OpenQASM."""

import numpy as np
from qiskit.circuit.library import real_amplitudes, z_feature_map
from qiskit_machine_learning.algorithms import NeuralNetworkClassifier
from qiskit_machine_learning.neural_networks import EstimatorQNN
from qiskit_machine_learning.optimizers import SLSQP
from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import MinMaxScaler

import noisegrad as ng
from noisegrad.qiskit import Estimator, EstimatorGradient

x, species = load_iris(return_X_y=True)
x, y = x[50:], np.where(species[50:] == 1, 1, -1)
x_train, x_test, y_train, y_test = train_test_split(x, y, stratify=y, random_state=0)
scaler = MinMaxScaler().fit(x_train)

features, ansatz = z_feature_map(4, reps=1), real_amplitudes(4, reps=2)
circuit = features.compose(ansatz)
device = ng.NoiseModel.from_backend("manila", transpile=True)
estimator = Estimator(device)
network = EstimatorQNN(
    circuit=circuit,
    input_params=features.parameters,
    weight_params=ansatz.parameters,
    estimator=estimator,
    gradient=EstimatorGradient(estimator),
)
start = np.random.default_rng(0).uniform(-1, 1, ansatz.num_parameters)
classifier = NeuralNetworkClassifier(network, optimizer=SLSQP(maxiter=40), initial_point=start)
classifier.fit(scaler.transform(x_train), y_train)

ours = ng.from_qiskit(circuit, inputs=features.parameters)
print(f"Qubits {device.place(ours).layout} of {device.describe()}")
print(f"Test accuracy: {classifier.score(scaler.transform(x_test), y_test):.2f}\n")
print(ng.to_qasm(ours, classifier.weights))
