site_name: rlcore
site_description: A fast reinforcement-learning engine for Python
site_dir: build/site
# So that the built site can also be opened as files.
use_directory_urls: false
strict: true
validation: {anchors: warn, omitted_files: warn, unrecognized_links: warn}
hooks: [.ci/docs_tables.py]
extra_css: [site.css]

theme:
  name: material
  font: false
  icon: {logo: material/speedometer}
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: blue grey, accent: blue}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: blue grey, accent: blue}

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}
            filters: ["!^_"]
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Train:
      - training.md
      - learners.md
      - runs.md
      - experiments.md
      - observations.md
      - goals.md
      - many-agents.md
      - deployment.md
      - migrating.md
  - Go faster:
      - jit-envs.md
      - cpp-envs.md
      - gpus.md
      - clusters.md
  - Build your own:
      - envs.md
      - collectors.md
      - replay.md
      - loop.md
      - own-learners.md
  - When it goes wrong:
      - troubleshooting.md
      - defaults.md
      - capture.md
  - Reference:
      - reference/commands.md
      - reference/settings.md
      - reference/training.md
      - reference/envs.md
      - reference/replay.md
      - reference/loop.md
      - reference/learners.md
      - formats.md
      - benchmarks.md
      - architecture.md
