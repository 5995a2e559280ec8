"""Other simulators on the benchmark problems, and the harness that times each in a process of its own."""
