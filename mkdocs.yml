site_name: jaxbf
site_description: Marginal likelihoods and Bayes factors on JAX
use_directory_urls: false  # so that the site also opens from the disk
hooks: [docs/home.py]
exclude_docs: |
  home.py
  __pycache__/
watch: [README.md, jaxbf]

theme:
  name: readthedocs
  hljs_languages: [r]
extra_css: [site.css]

markdown_extensions:
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters:
              - "!^_"
              # What the layers use of each other, and users never call.
              - "!^(check|estimate|estimate_from|independent|running|stream|declared|remember)$"
              - "!^(warned|broadcast_to|diagnosis|membership|blocks|scores|condition)$"
            inherited_members: true
            members_order: alphabetical
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_labels: false
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false
            docstring_section_style: list

validation:
  omitted_files: warn
  anchors: warn

nav:
  - Home: index.md
  - Guide:
      - models.md
      - methods.md
      - auto.md
      - trust.md
      - priors.md
      - routes.md
      - default-tests.md
      - studies.md
  - Switching:
      - from-r.md
      - other-libraries.md
  - API:
      - api.md
      - reference.md
  - Project:
      - performance.md
      - benchmarks.md
      - architecture.md
