# Copy this to .github/workflows/rdma.yml, and edit the three marked lines.
#
# SPDX-License-Identifier: GPL-2.0-or-later

name: RDMA tests
on: [push, pull_request]

env:
  PVRDMA_URL: https://example.org/pvrdma.git  # where you got pvrdma
  PVRDMA_COMMIT: main  # a tag or a whole hash; changing it renews the image

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4

      - id: cache
        uses: actions/cache/restore@v4
        with:
          path: ${{ runner.temp }}/pvrdma.tar
          key: pvrdma-${{ env.PVRDMA_COMMIT }}

      - name: Load the image
        if: steps.cache.outputs.cache-hit == 'true'
        run: docker load --input "$RUNNER_TEMP/pvrdma.tar"

      - name: Build the image
        if: steps.cache.outputs.cache-hit != 'true'
        run: |
          docker build --tag pvrdma "$PVRDMA_URL#$PVRDMA_COMMIT"
          docker save --output "$RUNNER_TEMP/pvrdma.tar" pvrdma

      # Before the tests, so that a failing one does not cost the image.
      - if: steps.cache.outputs.cache-hit != 'true'
        uses: actions/cache/save@v4
        with:
          path: ${{ runner.temp }}/pvrdma.tar
          key: ${{ steps.cache.outputs.cache-primary-key }}

      - name: Build and test
        env:
          TEST: make && pvrdma-lab run -n 2 --logs logs --pair -- ./my-test  # yours
        run: >
          docker run --rm --user "$(id -u):$(id -g)" --volume "$PWD:/work"
          pvrdma sh -c "$TEST"

      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: lab-logs
          path: logs
