# Untested: this file has never been built. See docs/deployment.md.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY .cargo .cargo
COPY crates crates
COPY presets presets
RUN cargo install --locked --path crates/cli --root /out

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home atmost \
    && install --directory --owner atmost --group atmost --mode 0700 /var/lib/atmost
COPY --from=build /out/bin/atmost /usr/local/bin/atmost

# By number, so that Kubernetes can see that it is not root.
USER 10001:10001
# A configuration mounted here as atmost.toml is read without a flag.
WORKDIR /etc/atmost
ENV ATMOST_DATA=/var/lib/atmost ATMOST_LISTEN=0.0.0.0:7400
VOLUME /var/lib/atmost
EXPOSE 7400
HEALTHCHECK --interval=10s --timeout=3s --start-period=30s \
    CMD ["curl", "--fail", "--silent", "http://127.0.0.1:7400/healthz"]
ENTRYPOINT ["atmost"]
CMD ["serve"]
