site_name: noisegrad
site_dir: build/site
theme: readthedocs
extra_css: [style.css]
hooks: [docs/reference.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            # Gates and options get their docstrings at import, from their one definition.
            force_inspection: true
            # A docstring may describe the keys of **options. tests/test_reference.py checks the other arguments.
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
exclude_docs: "*.py"
strict: true
validation:
  anchors: warn
  omitted_files: warn
nav:
  - index.md
  - getting-started.md
  - Tutorials:
      - tutorials/noisy-classifier.md
      - tutorials/barren-plateau.md
      - tutorials/vqe.md
      - tutorials/qaoa.md
      - tutorials/pytorch.md
      - tutorials/ibm-fit.md
  - Models: [circuits.md, noise.md, models.md, methods.md]
  - Training: [training.md, your-data.md, quantum-data.md, observables.md, shots.md, mitigation.md]
  - Studies: [studies.md, study-settings.md, reports.md, clusters.md, papers.md]
  - Integrations: [pennylane.md, frameworks.md, devices.md, hardware.md]
  - Look-up: [reference.md]
  - Inside: [engine.md, backends/density.md, backends/statevector.md, backends/pauli.md, backends/mps.md, backends/mpo.md, speed.md, contributing.md]
