# `make docs` builds the site into site/. It needs no network, and neither do its pages.
site_name: diffphys
site_description: Differentiable, GPU-fast physics solvers in JAX
use_directory_urls: false # so that site/index.html works without a server
exclude_docs: /tools/
hooks: [docs/tools/pages.py, docs/tools/mathematics.py]
extra_css: [style.css]
watch: [README.md, CHANGELOG.md, diffphys, notebooks]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  icon: { logo: material/sine-wave }
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, toc.follow]

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.arithmatex: { generic: true }
  - toc:
      permalink: true
      toc_depth: 3
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } } # as on GitHub

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/tools/signatures.py]
            docstring_style: google
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false
              warn_unknown_params: false # signatures.py checks them, and allows "x, y: ..."
            docstring_section_style: list
            filters: ["!^_", "!^advice$", "^__call__$"]
            heading_level: 1
            inherited_members: true
            line_length: 90
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true
            show_symbol_type_toc: true
            signature_crossrefs: true

nav:
  - Home: index.md
  - Fields:
      - Storage rings:
          - Tracking and optics: tracking.md
          - Rings: rings.md
          - MAD-X: madx.md
          - Other codes: other-codes.md
          - Lines, survey and matching: lines.md
          - Errors and apertures: imperfections.md
          - Six dimensions: synchrotron.md
          - The bunch and its lifetime: bunch.md
          - Orbit correction and LOCO: correction.md
          - Nonlinear motion: nonlinear.md
      - Small-x QCD:
          - Balitsky-Kovchegov: bk.md
          - Next-to-leading order: nlo.md
          - Nuclei and hadrons: nuclei.md
      - Waves:
          - Nonlinear Schrödinger: nlse.md
          - Terms: terms.md
          - Fibres: fibres.md
          - Dipoles and spinors: condensates.md
          - Excited states: excited-states.md
      - Neutron stars:
          - Static stars: gravity.md
          - Rotating stars: rotating.md
          - Equations of state: equations-of-state.md
          - Inferring the equation of state: dense-matter.md
          - The metric on a grid: metric.md
          - Multigrid: multigrid.md
      - The pion gas:
          - The pion's width: pion.md
          - Nested quadrature: quadrature.md
  - Fits and files:
      - Inference: inference.md
      - Likelihoods and priors: likelihoods.md
      - Intervals and toys: uncertainty.md
      - Posteriors: posteriors.md
      - Global sensitivity: global-sensitivity.md
      - GPUs and many devices: devices.md
      - Files and long runs: files.md
      - Tables in text files: tables.md
      - Sharp edges: sharp-edges.md
  - Notebooks:
      - Storage rings: notebooks/tracking.md
      - Designing a ring: notebooks/ring_design.md
      - Balitsky-Kovchegov: notebooks/bk.md
      - Condensates: notebooks/nlse.md
      - Neutron stars: notebooks/gravity.md
      - The pion gas: notebooks/pion.md
      - From counts to errors: notebooks/fits.md
  - Extending:
      - Your own physics: extending.md
      - Adding a solver: new-solver.md
      - Development: development.md
  - API:
      - api.md
      - diffphys: api/diffphys.md
      - tracking: api/tracking.md
      - bk: api/bk.md
      - nlse: api/nlse.md
      - gravity: api/gravity.md
      - multigrid: api/multigrid.md
      - pion: api/pion.md
      - quadrature: api/quadrature.md
      - core: api/core.md
  - About:
      - Validation: validation.md
      - Performance: performance.md
      - References: references.md
      - Changelog: changelog.md
