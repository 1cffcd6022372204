# Read by Zensical. Diagrams, formulas and web fonts would be fetched from a CDN, so none is enabled.
site_name: dridge
site_description: Exact ridge regression on data that does not fit in memory
theme:
  font: false
  features: [content.code.copy, navigation.sections]
nav:
  - Getting started:
      - index.md
      - estimators.md
      - scikit-learn.md
  - Guides:
      - guides/big-table.md
      - guides/panels.md
      - guides/genomics.md
      - guides/climate.md
      - guides/forecasting.md
      - guides/encoding.md
      - guides/probe.md
  - How-to:
      - Give it data:
          - inputs.md
          - tables.md
          - csv.md
          - dataframes.md
          - arrays.md
          - genotypes.md
          - missing.md
          - summaries.md
      - Fit a model:
          - ridge.md
          - criteria.md
          - formulas.md
          - factors.md
          - penalties.md
          - classifiers.md
          - glm.md
          - kernels.md
          - targets.md
          - groups.md
      - Use the result:
          - explaining.md
          - saving.md
      - Run it:
          - memory.md
          - clusters.md
          - gpu.md
  - Reference:
      - api.md
      - command-line.md
      - solvers.md
      - iterating.md
      - file-format.md
      - performance.md
  - Internals:
      - mathematics.md
      - architecture.md
markdown_extensions:
  - admonition
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false
