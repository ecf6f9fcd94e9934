# A tag such as v0.2.0 makes a release with the wheel, once that has trained on the oldest glibc.
name: Release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:

jobs:
  wheel:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: scripts/wheel
      - uses: actions/upload-artifact@v4
        with:
          name: wheel
          path: dist/*.whl

  train:
    needs: wheel
    runs-on: ubuntu-24.04
    container: quay.io/pypa/manylinux_2_28_x86_64
    steps:
      - uses: actions/checkout@v4
        with:
          sparse-checkout: examples
      - uses: actions/download-artifact@v4
        with:
          name: wheel
      - run: |
          /opt/python/cp313-cp313/bin/python -m venv env
          . env/bin/activate
          pip install ./*.whl
          acc-launch -n 2 --strategy fsdp examples/quickstart/spirals.py
          python examples/quickstart/export.py
          acc-compile model.pt2 --strategy auto
          acc-launch ./model --data train.npz

  release:
    if: github.ref_type == 'tag'
    needs: train
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: wheel
      - run: gh release create "$GITHUB_REF_NAME" ./*.whl --repo "$GITHUB_REPOSITORY" --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
