"""Does my classifier survive this noise, and does it help to train under it?

The first model is what `noisegrad train flowers.csv --target species --test-noise ...` makes.
"""

import tempfile
from pathlib import Path

from sklearn.datasets import load_iris

import noisegrad as ng

DEVICE = ["amplitude_damping:0.1", "readout:0.01,0.04"]

with tempfile.TemporaryDirectory() as directory:
    iris, path = load_iris(as_frame=True), Path(directory, "flowers.csv")
    iris.data.assign(species=iris.target_names[iris.target]).to_csv(path, index=False)

    for name, noise in {"without noise": None, "under the device's noise": DEVICE}.items():
        predictor = ng.fit(path, "species", noise, test_noise=DEVICE)
        print(
            f"Trained {name}: accuracy {predictor.summary['final']['transfer_test_accuracy']:.2f} on the device"
        )
    print(f"Classical baseline: {predictor.summary['baseline']['test_accuracy']:.2f}")

    predictor.save(directory)
    print(ng.Predictor.load(directory).predict(iris.data.iloc[::50]))
