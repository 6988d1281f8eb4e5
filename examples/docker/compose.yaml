# Three nodes on ports 8081 to 8083 of this machine, with Redis and PostgreSQL.
# Not run: `docker compose config` accepts this file, but no container engine has started it.
#
#   for name in SENTINEL_ADMIN_TOKEN SENTINEL_CLUSTER_SECRET POSTGRES_PASSWORD; do
#       echo "$name=$(openssl rand -hex 24)"
#   done >.env
#   docker compose up --build
name: sentinel

x-node: &node
  build: {context: ../.., dockerfile: examples/docker/Dockerfile}
  environment:
    SENTINEL_ADMIN_TOKEN: ${SENTINEL_ADMIN_TOKEN:?}
    SENTINEL_CLUSTER_SECRET: ${SENTINEL_CLUSTER_SECRET:?}
    SENTINEL_POSTGRES: postgres://sentinel:${POSTGRES_PASSWORD:?}@postgres/sentinel
    SENTINEL_REDIS: redis://redis
    SENTINEL_GOSSIP: 0.0.0.0:7946
    SENTINEL_JOIN: n1,n2,n3
    SENTINEL_MIN_NODES: "3"
  # Only so that the nodes stop first. They start without either.
  depends_on: [redis, postgres]
  restart: unless-stopped
  stop_grace_period: 30s
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  n1:
    <<: *node
    command: node --name n1
    ports: ["127.0.0.1:8081:8080", "127.0.0.1:9090:9090"]
    volumes: ["n1:/var/lib/sentinel"]
  n2:
    <<: *node
    command: node --name n2
    ports: ["127.0.0.1:8082:8080"]
    volumes: ["n2:/var/lib/sentinel"]
  n3:
    <<: *node
    command: node --name n3
    ports: ["127.0.0.1:8083:8080"]
    volumes: ["n3:/var/lib/sentinel"]
  redis:
    image: redis:7
    command: redis-server --maxmemory-policy noeviction
    restart: unless-stopped
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: sentinel
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: ["postgres:/var/lib/postgresql/data"]
    restart: unless-stopped

volumes: {n1: {}, n2: {}, n3: {}, postgres: {}}
