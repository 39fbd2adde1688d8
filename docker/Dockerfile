# From the top of the repository: docker build -f docker/Dockerfile -t freshet .

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/root/.cache/freshet \
    --mount=type=cache,target=/usr/local/cargo/registry \
    make dist && mkdir /out && tar -xzf target/freshet-*.tar.gz -C /out --strip-components=1

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home freshet \
    && install -d -o freshet -g freshet -m 700 /var/lib/freshet
COPY --from=build /out/freshet /usr/local/bin/
USER 10001
# The server starts only with FRESHET_PASSWORD or FRESHET_PASSWORD_FILE, or once it has a password.
ENV FRESHET_DATA_DIR=/var/lib/freshet \
    FRESHET_STATE_DIR=/var/lib/freshet/worker-state \
    FRESHET_LISTEN=0.0.0.0:6875 \
    FRESHET_HTTP_LISTEN=0.0.0.0:6876
VOLUME /var/lib/freshet
EXPOSE 6875 6876
HEALTHCHECK --interval=10s --start-period=60s \
    CMD curl --fail --silent --insecure "http${FRESHET_TLS_CERT:+s}://127.0.0.1:6876/healthz"
ENTRYPOINT ["freshet"]
CMD ["serve"]
