# This image has the C compiler, make and Perl that the bundled librdkafka and OpenSSL need.
FROM rust:1.100.1-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked --bin recallmon \
    && install --strip target/release/recallmon /usr/local/bin/recallmon

FROM debian:12-slim
# Certificates are for Kafka over TLS, curl for health checks, and tzdata for the `timezone` setting.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10172 recallmon \
    && useradd --uid 10172 --gid 10172 --no-create-home --shell /usr/sbin/nologin recallmon \
    && install -d -o recallmon -g recallmon -m 0700 /var/lib/recallmon
COPY --from=build /usr/local/bin/recallmon /usr/local/bin/recallmon
COPY LICENSE-APACHE LICENSE-MIT /usr/share/doc/recallmon/
USER 10172:10172
WORKDIR /var/lib/recallmon
EXPOSE 10172
ENTRYPOINT ["recallmon"]
# On this address, POSTs are refused until RECALLMON_WRITE_TOKEN is set.
CMD ["serve", "--listen", "0.0.0.0:10172", "--data-dir", "/var/lib/recallmon"]
