# For a tag such as v0.1.0: Linux binaries in a GitHub release, and a multi-platform image.
#
# Set the repository variable IMAGE to the image's full name, REGISTRY/OWNER/onceward. GitHub's own
# registry needs nothing more. For another, set the variable REGISTRY_USER and the secret
# REGISTRY_PASSWORD.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

permissions:
  contents: read

env:
  IMAGE: ${{ vars.IMAGE }}
  REGISTRY_USER: ${{ vars.REGISTRY_USER || github.actor }}

jobs:
  ci:
    uses: ./.github/workflows/ci.yml

  build:
    needs: ci
    strategy:
      matrix:
        include:
          - { arch: x86_64, runner: ubuntu-24.04 }
          - { arch: aarch64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    permissions:
      contents: read
      packages: write
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build
        run: |
          : "${IMAGE:?set the repository variable IMAGE}"
          docker build --tag onceward \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" \
            --label "org.opencontainers.image.version=${GITHUB_REF_NAME#v}" .
          docker build --target binary --output dist .
      - name: Check the version, and start the image
        run: |
          test "$(dist/onceward --version)" = "onceward ${GITHUB_REF_NAME#v}"
          docker run --detach --name proxy --read-only onceward --upstream http://127.0.0.1:3000
          timeout 30 sh -c 'until docker exec proxy onceward health; do sleep 1; done'
      - name: Pack the binary
        run: |
          cp README.md LICENSE* config/reference.toml deploy/systemd/onceward.service dist
          name=onceward-${GITHUB_REF_NAME#v}-$ARCH-linux
          mv dist "$name"
          tar --create --gzip --owner 0 --group 0 --file "$name.tar.gz" "$name"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: onceward-*.tar.gz
          if-no-files-found: error
      - name: Push this platform's image
        env:
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          docker login --username "$REGISTRY_USER" --password-stdin "${IMAGE%%/*}" <<< "$PASSWORD"
          docker tag onceward "$IMAGE:${GITHUB_REF_NAME#v}-$ARCH"
          docker push "$IMAGE:${GITHUB_REF_NAME#v}-$ARCH"

  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - name: Join the images
        env:
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          docker login --username "$REGISTRY_USER" --password-stdin "${IMAGE%%/*}" <<< "$PASSWORD"
          image=$IMAGE:${GITHUB_REF_NAME#v}
          tags=(--tag "$image")
          [[ $GITHUB_REF_NAME == *-* ]] || tags+=(--tag "$IMAGE:latest")
          docker buildx imagetools create "${tags[@]}" "$image-x86_64" "$image-aarch64"
      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum onceward-*.tar.gz > SHA256SUMS
          flags=(--verify-tag --generate-notes)
          [[ $GITHUB_REF_NAME != *-* ]] || flags+=(--prerelease)
          gh release create "$GITHUB_REF_NAME" "${flags[@]}" onceward-*.tar.gz SHA256SUMS
