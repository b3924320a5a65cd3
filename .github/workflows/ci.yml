# To publish, set the repository's Settings > Pages > Source to "GitHub Actions".
name: Test and publish

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-latest
    container: python:3.12-bookworm  # .ci/run installs Debian's packages
    timeout-minutes: 120
    env:
      PIP_NO_CACHE_DIR: "1"  # a second copy of torch's CUDA libraries could fill the disk
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          fetch-depth: 0  # the last release's notebooks are tested too
      - name: Trust the checkout, which another user owns
        run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run
      - name: Refuse a book whose lessons could not download their model
        run: |
          if grep -l "Using a tiny random model instead" book/_build/html/lessons/*.html; then
            exit 1
          fi
      - uses: actions/upload-pages-artifact@v4
        with:
          path: book/_build/html

  publish:
    if: github.ref == 'refs/heads/main'
    needs: test
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v4
