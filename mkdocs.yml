# Read by Zensical. Diagrams, formulas and web fonts would be fetched from a CDN, so none is enabled.
site_name: dridge
site_description: Exact ridge regression on data that does not fit in memory
theme:
  font: false
  features: [content.code.copy, navigation.sections]
nav:
  - index.md
  - Guides:
      - guides/big-table.md
      - guides/panels.md
      - guides/genomics.md
      - guides/climate.md
      - guides/forecasting.md
      - guides/encoding.md
      - guides/probe.md
  - Fitting:
      - inputs.md
      - arrays.md
      - tables.md
      - formulas.md
      - factors.md
      - csv.md
      - dataframes.md
      - criteria.md
      - targets.md
      - groups.md
      - solvers.md
      - iterating.md
      - kernels.md
      - penalties.md
      - glm.md
      - estimators.md
      - scikit-learn.md
  - Running:
      - memory.md
      - clusters.md
      - gpu.md
      - command-line.md
  - Results:
      - explaining.md
      - saving.md
  - Reference:
      - api.md
      - mathematics.md
      - performance.md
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
