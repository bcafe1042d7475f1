site_name: coordination
site_description: Let a novice policy ask an expert for help in any Gymnasium environment.
strict: true
use_directory_urls: false
nav:
  - choosing.md
  - rules.md
  - calibration.md
  - learning.md
  - deploying.md
  - recording.md
  - experts.md
  - policies.md
  - simulators.md
  - training.md
  - metrics.md
  - minigrid.md
  - command-line.md
  - benchmark.md
  - measures.md
  - baselines.md
  - results.md
  - speed.md
  - api.md
  - formats.md
  - architecture.md
theme:
  name: readthedocs
  highlightjs: false
markdown_extensions:
  - tables
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: google
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 2
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
