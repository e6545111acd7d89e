FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo build --locked --release --package logweir && cp target/release/logweir /usr/local/bin/

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && install --directory --owner 65532 --group 65532 /var/lib/logweir /var/cache/logweir
COPY --from=build /usr/local/bin/logweir /usr/local/bin/
USER 65532:65532
# The default bucket, ./logweir-data, is in here.
WORKDIR /var/lib/logweir
ENV XDG_CACHE_HOME=/var/cache/logweir
EXPOSE 9092 9644 9645
ENTRYPOINT ["logweir"]
CMD ["--help"]
