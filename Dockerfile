# Builds Trimtab's container image.
# Keep both base images on one Debian release: the binary needs a glibc as new as the one it was linked against.
ARG BUILD_IMAGE=docker.io/library/rust:1.95-trixie
ARG RUNTIME_IMAGE=gcr.io/distroless/cc-debian13:nonroot

FROM ${BUILD_IMAGE} AS build
ARG PROFILE=release
WORKDIR /source
COPY . .
# Unlike `cargo build`, `cargo install` leaves the binary in one place whatever the profile.
RUN cargo install --locked --path . --profile "${PROFILE}" --root /out && rm -rf target

FROM ${RUNTIME_IMAGE}
COPY --from=build /out/bin/trimtab /usr/local/bin/trimtab
# The user is numeric, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
EXPOSE 8080 9443
ENTRYPOINT ["/usr/local/bin/trimtab"]
