site_name: Shieldwall
site_description: Federated learning with every protection in the same round
# So that the built manual also opens from a folder, with no server.
use_directory_urls: false
strict: true

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  # It would load a script from elsewhere, which a hospital's network may not reach.
  highlightjs: false
  navigation_depth: 2

extra_css: [tables.css]

markdown_extensions:
  - toc: {permalink: true}

nav:
  - Start here: index.md
  - Guides:
      - Photos: guides/photos.md
      - A table: guides/tables.md
      - Your own task: guides/own-task.md
      - Texts: guides/texts.md
      - A whole study: guides/study.md
  - For a site:
      - sites/joining.md
      - sites/data.md
      - sites/budget.md
      - sites/people.md
      - sites/at-home.md
  - For an operator:
      - operators/coordinator.md
      - operators/jobs.md
      - operators/tasks.md
      - operators/simulating.md
      - operators/statistics.md
      - operators/backdoors.md
      - operators/model-cards.md
      - operators/recovery.md
      - operators/production.md
      - operators/troubleshooting.md
  - Reference:
      - reference/commands.md
      - reference/job-keys.md
      - reference/policy.md
      - reference/formats.md
      - reference/models.md
      - reference/api.md
      - reference/limits.md
      - reference/glossary.md
      - changelog.md
  - Explanation:
      - explanation/round.md
      - explanation/privacy.md
      - explanation/security.md
      - explanation/robustness.md
      - explanation/training.md
      - explanation/few-samples.md
      - explanation/results.md
      - explanation/papers.md
  - Working on Shieldwall:
      - project/contributing.md
      - project/architecture.md
      - project/extending.md
