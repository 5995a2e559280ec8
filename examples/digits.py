"""Train a classical–quantum–classical network on scikit-learn's digits, under noise.

pip install ".[torch]"
python examples/digits.py
"""

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import noisegrad as ng
from noisegrad.torch import QuantumLayer

QUBITS = 6


def noise(strength):
    rules = ng.NoiseModel().add("amplitude_damping", strength, after="rotations")
    return rules.add("depolarizing", strength, after="entanglers")


def accuracy(network, images, labels):
    with torch.no_grad():
        return (network(images).argmax(1) == labels).float().mean().item()


def main(epochs=20):
    torch.manual_seed(0)
    pixels, digits = load_digits(return_X_y=True)
    parts = train_test_split(pixels.astype("float32") / 16, digits, stratify=digits, random_state=0)
    train_images, test_images, train_labels, test_labels = map(torch.tensor, parts)

    circuit = ng.encoding.angle(QUBITS) + ng.ansatz.hardware_efficient(QUBITS, 2)
    outputs = [pauli(wire) for wire in range(QUBITS) for pauli in (ng.X, ng.Z)]
    quantum = QuantumLayer(ng.Model(circuit, outputs, noise(0.02)))
    network = torch.nn.Sequential(torch.nn.Linear(64, QUBITS), quantum, torch.nn.Linear(len(outputs), 10))

    optimizer = torch.optim.Adam(network.parameters(), lr=0.02)
    for epoch in range(1, epochs + 1):
        for batch in torch.randperm(len(train_images)).split(64):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(network(train_images[batch]), train_labels[batch]).backward()
            optimizer.step()
        print(f"epoch {epoch:2}: training accuracy {accuracy(network, train_images, train_labels):.1%}")

    scores = {}
    for name, rules in {"training noise": noise(0.02), "no noise": None, "5× the noise": noise(0.1)}.items():
        quantum.noise = rules
        scores[name] = accuracy(network, test_images, test_labels)
        print(f"test accuracy with {name}: {scores[name]:.1%}")
    return scores


if __name__ == "__main__":
    main()
