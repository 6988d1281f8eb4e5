# Not run: no container engine has built this file.
# From the top of the tree: docker build -f examples/docker/Dockerfile -t sentinel:0.1.0 .
FROM debian:12 AS build
COPY . /src
RUN /src/scripts/deb

FROM debian:12-slim
# A fixed number, so that volumes keep their owner from one image to the next.
RUN --mount=from=build,source=/src/build,target=/build \
    useradd --uid 10001 --user-group --home-dir /var/lib/sentinel sentinel && \
    apt-get update && \
    apt-get install -y --no-install-recommends ca-certificates /build/sentinel_*.deb && \
    rm -rf /var/lib/apt/lists/*
USER 10001
ENV SENTINEL_LISTEN=0.0.0.0:8080 \
    SENTINEL_ADMIN=0.0.0.0:9090 \
    SENTINEL_POLICIES=/etc/sentinel/policies.yaml \
    SENTINEL_STATE_DIR=/var/lib/sentinel
VOLUME /var/lib/sentinel
EXPOSE 8080 9090 7946/udp
ENTRYPOINT ["sentinel"]
CMD ["node"]
