# docker build --file images/executor.Dockerfile --tag localhost/argosy/executor:dev .
FROM rust:1.95-bookworm AS build
ARG TARGETARCH
WORKDIR /src
COPY . .
# All the images' builds share these caches, so each crate is downloaded and compiled once.
RUN --mount=type=cache,id=argosy-crates,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,id=argosy-target-$TARGETARCH,target=/src/target,sharing=locked \
    cargo xtask images --unpack /images executor

FROM scratch
COPY --from=build /images/executor/ /
USER 8737
ENV PATH=/bin
ENTRYPOINT ["/bin/executor"]
