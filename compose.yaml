# Two equal nodes on one PostgreSQL database. Untested: this file has never been run. See docs/deployment.md.

x-node: &node
  build: .
  restart: unless-stopped
  # Longer than the longest route `timeout`. A node that is killed leaves its running calls ambiguous.
  stop_grace_period: 16m
  depends_on:
    postgres:
      condition: service_healthy
  environment:
    ATMOST_DATABASE_URL: postgres://atmost:${POSTGRES_PASSWORD:?make one with openssl rand -hex 24}@postgres/atmost
    ATMOST_OPERATOR_KEY: ${ATMOST_OPERATOR_KEY:?make one with openssl rand -hex 24}
    # Each of these that is set turns its preset on.
    OPENAI_API_KEY:
    ANTHROPIC_API_KEY:
    ELEVENLABS_API_KEY:
    GEMINI_API_KEY:
    STRIPE_SECRET_KEY:

services:
  node-1:
    <<: *node
    ports: ["127.0.0.1:7400:7400"]
    volumes: ["node-1:/var/lib/atmost"]

  node-2:
    <<: *node
    ports: ["127.0.0.1:7401:7400"]
    volumes: ["node-2:/var/lib/atmost"]

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: atmost
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?make one with openssl rand -hex 24}
    healthcheck:
      # Over TCP, because the server that first sets the database up listens only on a socket.
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "atmost"]
      interval: 2s
      retries: 30
    volumes: ["postgres:/var/lib/postgresql/data"]

# A node's volume holds its outbox: paid answers that the database has not taken yet.
volumes:
  node-1:
  node-2:
  postgres:
