site_name: tfp_banana
site_description: Bayesian Keras models that obey what you know
site_dir: build/site
use_directory_urls: false # The site then also opens from a folder.
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 3
extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            show_bases: true
            separate_signature: true
            merge_init_into_class: true
            docstring_section_style: list
            docstring_options: { warn_missing_types: false, returns_multiple_items: false, returns_named_value: false }
            # The rest of the package uses these members, and they are no promise to users.
            filters:
              - "!^_"
              - "!^(moments|num_components|gaussians|kl_bound|start_spread|is_centred|is_scale_free)$"
              - "!^(expects_unit_inputs|tied_to|categories)$"

nav:
  - index.md
  - Getting started: [tables.md, model.md, knowledge.md]
  - How to:
      - shortcuts.md
      - likelihoods.md
      - groups.md
      - effects.md
      - uncertainty.md
      - equations.md
      - summaries.md
      - networks.md
      - priors.md
      - layers.md
      - serving.md
      - scale.md
      - extending.md
  - Look up: [api.md, glossary.md, limits.md, results.md, datasets.md, formats.md, methods.md, architecture.md]
