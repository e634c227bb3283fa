# One server, at http://127.0.0.1:8089/mcp:
#   docker compose up --build
# Two replicas behind nginx, at http://127.0.0.1:8090/mcp:
#   docker compose --profile replicas up --build nginx

# A name with no value is passed on from your shell.
x-settings: &settings
  MCP_TEST_PATH:
  MCP_TEST_UPDATE_DELAY_SECONDS:
  MCP_TEST_INITIAL_STATUS:
  MCP_TEST_UPDATED_STATUS:
  MCP_TEST_SEND_LIST_CHANGED:
  MCP_TEST_LOG_LEVEL:
  MCP_TEST_TOKEN:

x-server: &server
  build: .
  read_only: true
  cap_drop: [ALL]
  environment: *settings

x-replica: &replica
  <<: *server
  profiles: [replicas]
  command: [serve, --redis, "redis://valkey:6379"]
  depends_on:
    valkey: { condition: service_healthy }

services:
  server:
    <<: *server
    ports: ["127.0.0.1:${MCP_TEST_PORT:-8089}:8089"]

  replica-1: *replica
  replica-2: *replica

  valkey:
    image: valkey/valkey:9-alpine
    profiles: [replicas]
    command: [valkey-server, --save, ""]
    healthcheck:
      test: [CMD, valkey-cli, ping]
      interval: 2s

  nginx:
    image: nginx:stable-alpine
    profiles: [replicas]
    ports: ["127.0.0.1:8090:8090"]
    volumes: ["./deploy/nginx.conf:/etc/nginx/conf.d/default.conf:ro"]
    depends_on:
      replica-1: { condition: service_healthy }
      replica-2: { condition: service_healthy }
