site_name: tds
site_description: A task queue on RabbitMQ that is fair between tenants
docs_dir: ../../docs
site_dir: ../../target/site
strict: true
hooks: [repository_links.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  custom_dir: theme
  navigation_depth: 2

extra_css: [tables.css]

# Draws the diagrams that a git host draws by itself.
extra_javascript: [https://unpkg.com/mermaid@11.4.1/dist/mermaid.min.js]

markdown_extensions:
  - pymdownx.highlight: { use_pygments: false }
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_div_format
  - toc:
      permalink: true
      # Anchors as a git host makes them, so that one link works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

nav:
  - Overview: index.md
  - Start here:
      - install.md
      - tutorial.md
      - tutorial-rust.md
      - dev.md
  - Guides:
      - move-celery.md
      - noisy-tenant.md
      - plans.md
      - why-waiting.md
      - checklist.md
      - upgrading.md
      - schedules.md
      - unique.md
      - token-limit.md
      - webhooks.md
  - Writing tasks:
      - python.md
      - sdk.md
      - celery.md
      - dramatiq.md
      - django.md
      - protocol.md
      - http.md
      - builtin.md
      - kafka.md
      - conductor.md
  - How tds behaves:
      - scheduling.md
      - lifecycle.md
      - lookup.md
      - groups.md
      - guarantees.md
      - benchmarks.md
  - Operating:
      - configuration.md
      - commands.md
      - production.md
      - kubernetes.md
      - docker.md
      - security.md
      - policies.md
      - page.md
      - metrics.md
      - tracing.md
      - scaling.md
      - archive.md
  - More:
      - glossary.md
      - repository/CHANGELOG.md
      - repository/CONTRIBUTING.md
      - architecture.md
      - testing.md
