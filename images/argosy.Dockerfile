# docker build --file images/argosy.Dockerfile --tag localhost/argosy/argosy:dev .
FROM rust:1.95-bookworm AS build
ARG TARGETARCH
WORKDIR /src
COPY . .
# All the images' builds share these caches, so each crate is downloaded and compiled once.
RUN --mount=type=cache,id=argosy-crates,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,id=argosy-target-$TARGETARCH,target=/src/target,sharing=locked \
    cargo xtask images --unpack /images argosy

FROM scratch
COPY --from=build /images/argosy/ /
USER 8737
ENV PATH=/bin MALLOC_ARENA_MAX=1 MALLOC_MMAP_THRESHOLD_=262144 MALLOC_TRIM_THRESHOLD_=1048576
ENTRYPOINT ["/bin/argosy"]
