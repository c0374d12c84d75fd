# `make manual` builds this into site/. scripts/manual.py adds the reference and the files that pages link to.
site_name: anchor-lens
use_directory_urls: false # so that the site also opens from disk
theme: { name: readthedocs, highlightjs: false }
extra_css: [manual.css]
not_in_nav: |
  README.md
  figures/
hooks: [scripts/manual.py]
validation: { omitted_files: warn, unrecognized_links: warn, anchors: warn }
markdown_extensions: [admonition, { pymdownx.highlight: { noclasses: true } }, pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [scripts/manual.py]
            docstring_section_style: list
            docstring_options: { warn_missing_types: false, returns_multiple_items: false, returns_named_value: false }
            filters: ["!^_", "!^on_"]
            members_order: source
            inherited_members: true
            show_attribute_values: false
            show_labels: false
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            separate_signature: true
nav:
  - index.md
  - Guides: [data.md, models.md, extending.md, transformerlens.md, refusals.md, detection.md, long-answers.md, passages.md, generation.md, retention.md]
  - Background: [methods.md, results.md, measurements.md, architecture.md]
  - Reference:
      - formats.md
      - reference/answers.md
      - reference/extensions.md
      - reference/models.md
      - reference/anchor_lens.md
      - reference/anchor_lens.hooks.md
      - reference/anchor_lens.analyses.md
      - reference/anchor_lens.retention.md
      - reference/anchor_lens.figures.md
      - reference/commands.md
