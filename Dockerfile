# docker buildx build --platform linux/amd64,linux/arm64 --tag IMAGE .
# It needs BuildKit or podman, which set the platform's variables. Docker's legacy builder fails at the first FROM.
# It compiles on the builder's own architecture, so no emulation is needed.
FROM --platform=$BUILDPLATFORM docker.io/library/rust:1.95-bookworm AS build
ARG BUILDARCH
ARG TARGETARCH
WORKDIR /src
COPY . .
RUN set -eu; \
    case "$TARGETARCH" in \
      amd64) cpu=x86_64 ;; \
      arm64) cpu=aarch64 ;; \
      *) echo "no image can be built for $TARGETARCH" >&2; exit 1 ;; \
    esac; \
    target="$cpu-unknown-linux-gnu"; \
    if [ "$TARGETARCH" != "$BUILDARCH" ]; then \
      apt-get update; \
      apt-get install --yes --no-install-recommends "crossbuild-essential-$TARGETARCH"; \
      rustup target add "$target"; \
    fi; \
    cargo build --profile dist --locked --package berth-manager --target "$target" \
      --config "target.$target.linker='$cpu-linux-gnu-gcc'"; \
    cp "target/$target/dist/berth-manager" /berth-manager

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /berth-manager /berth-manager
USER 65532:65532
ENTRYPOINT ["/berth-manager"]
