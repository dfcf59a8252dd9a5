# docker build --file images/supervisor.Dockerfile --tag localhost/argosy/supervisor:dev .
FROM rust:1.95-bookworm AS build
ARG TARGETARCH
WORKDIR /src
COPY . .
# All the images' builds share these caches, so each crate is downloaded and compiled once.
RUN --mount=type=cache,id=argosy-crates,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,id=argosy-target-$TARGETARCH,target=/src/target,sharing=locked \
    cargo xtask images --unpack /images supervisor

FROM scratch
COPY --from=build /images/supervisor/ /
USER 8737
ENV PATH=/bin HOME=/tmp
ENTRYPOINT ["/bin/supervisor"]
