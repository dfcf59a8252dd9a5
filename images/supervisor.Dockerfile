# docker build --file images/supervisor.Dockerfile --tag localhost/argosy/supervisor:dev .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo xtask images --unpack /images supervisor

FROM scratch
COPY --from=build /images/supervisor/ /
USER 8737
ENV PATH=/bin HOME=/tmp
ENTRYPOINT ["/bin/supervisor"]
