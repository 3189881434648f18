site_name: treetorch
theme:
  name: material
  font: false
  features: [content.code.copy]
extra_css: [wide.css]
nav:
  - Tour: index.md
  - Batching: batching.md
  - Text, files and streams: real-data.md
  - Tables and Parquet: tables.md
  - Subsets, windows, packs and mixes: views.md
  - Transforms, threads and files: feeding.md
  - Buffers: buffers.md
  - Functional code: functional.md
  - Registering types: registering.md
  - Several processes: distributed.md
  - With your framework: frameworks.md
  - Coming from other libraries: migrating.md
  - Rules: rules.md
  - Limits: limits.md
  - Performance: performance.md
  - API reference: api.md
validation:
  anchors: warn
markdown_extensions:
  - tables
  - pymdownx.superfences
  - toc: { permalink: true }
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_source: false
            show_bases: false
            show_root_toc_entry: false
            merge_init_into_class: true
            separate_signature: true
            show_signature_annotations: true
            show_overloads: false
            members_order: [__all__, source]
            docstring_section_style: list
            docstring_options: { warn_missing_types: false }
