# Builds Trimtab's container image, for amd64 or arm64.
# Keep both base images on one Debian release: the binary needs a glibc as new as the one it was linked against.
ARG BUILD_IMAGE=docker.io/library/rust:1.95-trixie
ARG RUNTIME_IMAGE=gcr.io/distroless/cc-debian13:nonroot

# The compiler runs on the builder's own architecture, because emulating it would be very slow.
FROM --platform=${BUILDPLATFORM} ${BUILD_IMAGE} AS build
ARG PROFILE=release
ARG TARGETARCH
WORKDIR /source
COPY . .
# Unlike `cargo build`, `cargo install` leaves the binary in one place whatever the profile.
RUN set -eu; \
    case "${TARGETARCH}" in \
        amd64) cpu=x86_64 ;; \
        arm64) cpu=aarch64 ;; \
        *) echo "Trimtab is built for amd64 and arm64, not for '${TARGETARCH}'" >&2; exit 1 ;; \
    esac; \
    target=${cpu}-unknown-linux-gnu linker=${cpu}-linux-gnu-gcc; \
    command -v "${linker}" || { apt-get update; apt-get install --yes "crossbuild-essential-${TARGETARCH}"; }; \
    [ -d "$(rustc --print target-libdir --target "${target}")" ] || rustup target add "${target}"; \
    cargo install --locked --path . --profile "${PROFILE}" --root /out \
        --target "${target}" --config "target.${target}.linker='${linker}'"; \
    rm -rf target

# Without the flag, some versions of buildah keep the platform of the stage before.
FROM --platform=${TARGETPLATFORM} ${RUNTIME_IMAGE}
COPY --from=build /out/bin/trimtab /usr/local/bin/trimtab
# The user is numeric, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
EXPOSE 8080 9443
ENTRYPOINT ["/usr/local/bin/trimtab"]
