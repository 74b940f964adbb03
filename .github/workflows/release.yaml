name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
env:
  TAG: ${{ github.ref_name }}
jobs:
  build:
    strategy:
      matrix:
        # berth runs on the C library of its builder or any later one, so these are the oldest runners.
        include:
          - {architecture: amd64, runner: ubuntu-22.04}
          - {architecture: arm64, runner: ubuntu-22.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    permissions:
      contents: read
      packages: write
    outputs:
      image: ${{ steps.name.outputs.image }}
    steps:
      - uses: actions/checkout@v4
      - name: Hold the tag to the version
        run: grep --line-regexp --fixed-strings "version = \"${TAG#v}\"" Cargo.toml
      - id: name
        name: Name the image after this repository
        run: echo "image=ghcr.io/${GITHUB_REPOSITORY,,}/berth-manager:$TAG" >>"$GITHUB_OUTPUT"
      - run: rustup default 1.95
      - name: Build the release, and push this architecture's image
        env:
          IMAGE: ${{ steps.name.outputs.image }}
          ARCHITECTURE: ${{ matrix.architecture }}
          TOKEN: ${{ github.token }}
        run: |
          make release ENGINE=docker
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker tag "$IMAGE" "$IMAGE-$ARCHITECTURE"
          docker push "$IMAGE-$ARCHITECTURE"
          mkdir assets
          cp dist/berth-*.tar* "dist/infrastructure-berth/$TAG"/* assets
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.architecture }}
          path: assets
  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      IMAGE: ${{ needs.build.outputs.image }}
    steps:
      - uses: actions/download-artifact@v4
      - name: Join the images under one tag
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create --tag "$IMAGE" "$IMAGE-amd64" "$IMAGE-arm64"
      - name: Publish the files
        run: |
          cp arm64/berth-*.tar* amd64
          cd amd64
          sha256sum -- * >../SHA256SUMS
          gh release create "$TAG" --repo "$GITHUB_REPOSITORY" --verify-tag --notes "See CHANGELOG.md." -- * ../SHA256SUMS
