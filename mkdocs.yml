site_name: Lehr
site_description: Research experiments on Lightning, Hydra and W&B
strict: true
exclude_docs: "*.py"
hooks: [docs/site/hooks.py]
extra_css: [site/style.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # the site fetches nothing
  features: [navigation.footer, navigation.sections, search.highlight]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: blue grey }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: blue grey }

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } } # the anchors that GitHub makes

plugins:
  - search:
      separator: '[\s\-.,=/()"`]+' # so that max_steps finds trainer.max_steps=100
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: ["!^_", "!^on_", "!^(setup|teardown|state_dict|load_state_dict)$"] # Lightning's own hooks
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            docstring_section_style: list

nav:
  - Overview: index.md
  - Starting: [installing.md, tutorial.md, configuration.md]
  - Models:
      [graphs.md, trajectory.md, cameras.md, bert.md, text-classifier.md, text-files.md, image-classifier.md, vq.md, image-quality.md]
  - Your own work: [own-data.md, own-models.md, notebooks.md, tasks.md, own-project.md, gallery.md]
  - Experiments:
      [runs.md, finding-runs.md, schedules.md, fine-tuning.md, sweeps.md, cross-validation.md, reports.md, wandb.md]
  - Instruments: [instruments.md, privacy.md, certifying.md]
  - Machines: [devices.md, gpu-check.md, clusters.md]
  - Parts on their own: [exact-resume.md, hydra-sweeper.md]
  - Python reference: [python/runs.md, python/callbacks.md, python/core.md, python/models.md, python/testing.md]
  - The project: [results.md, architecture.md, contributing.md]
