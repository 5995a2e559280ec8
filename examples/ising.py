"""The circuit and Hamiltonian of own_circuit.toml. A study passes `qubits` and `layers` by name."""

import noisegrad as ng


def hamiltonian(qubits):
    couplings = sum(ng.Z(j) @ ng.Z(j + 1) for j in range(qubits - 1))
    return -couplings - sum(ng.X(j) for j in range(qubits))


def ansatz(qubits, layers):
    circuit = ng.Circuit(qubits)
    for wire in range(qubits):
        circuit.h(wire)
    for coupling, field in circuit.weights((layers, 2)):
        for wire in range(qubits - 1):
            circuit.rzz(coupling, wire, wire + 1)
        for wire in range(qubits):
            circuit.rx(field, wire)
        circuit.end_layer()
    return circuit
