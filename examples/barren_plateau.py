"""Draw a barren plateau: the exact gradient variance against width, beside the landscapes of two costs."""

import matplotlib.pyplot as plt

import noisegrad as ng

noise = ng.NoiseModel().add("amplitude_damping", 0.1, after="rotations")
widths = [2, 4, 8, 12, 16, 24]
figure, (decay, *slices) = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")

for name, axes in zip(["z", "local"], slices):
    tasks = [ng.StatePreparation(ng.ansatz.hardware_efficient(qubits, 2), name) for qubits in widths]
    variances = [ng.gradient_variance(task.model(noise)).gradient_variance for task in tasks]
    decay.semilogy(widths, variances, "o-", label=name)

    found = ng.landscape(tasks[-1], noise, points=81)
    print(name, found)
    image = axes.pcolormesh(found.x, found.y, found.values, vmin=0, vmax=1, cmap="viridis_r")
    axes.set(xlabel=found.x_label, ylabel=found.y_label, title=f"{name}, {widths[-1]} qubits")

decay.set(xlabel="qubits", ylabel="mean gradient variance")
decay.legend(title="observable")
figure.colorbar(image, ax=slices, label="cost")
figure.savefig("barren_plateau.png")
