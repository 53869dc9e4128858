site_name: jaxprec
site_dir: build/site
strict: true
hooks: [docs/hooks.py]
exclude_docs: |
  /hooks.py
  __pycache__/
watch: [README.md, CHANGELOG.md, jaxprec]

validation: # in a strict build, every warning is an error
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false # or each page would fetch it from another host

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: {warn_missing_types: false}
            docstring_section_style: list
            extensions: ["docs/hooks.py:Docstrings"]
            heading_level: 3
            members: false
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Tutorials:
      - tutorial-network.md
      - tutorial-part.md
  - How to:
      - meshes.md
      - problems.md
      - materials.md
      - networks.md
      - loops.md
      - tolerance.md
      - marching.md
      - solutions.md
      - parameters.md
      - inverse.md
      - scaling.md
      - sparse.md
      - benchmarks.md
      - extending.md
  - The method:
      - method.md
      - results.md
      - accuracy.md
      - speed.md
  - Reference:
      - api.md
      - contributing.md
      - CHANGELOG.md
