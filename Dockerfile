FROM python:3.13-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/venv && /opt/venv/bin/pip install --no-cache-dir ".[redis]"

FROM python:3.13-slim
COPY --from=build /opt/venv /opt/venv
# Loopback inside a container is out of reach. What limits access is where the port is published.
ENV PATH=/opt/venv/bin:$PATH MCP_TEST_HOST=0.0.0.0 MCP_TEST_PORT=8089
USER 10001:10001
EXPOSE 8089
# http.client, since urllib would send this to any proxy that the environment names.
HEALTHCHECK --interval=5s --timeout=5s --start-period=5s CMD ["python", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['MCP_TEST_PORT'] or 8089)); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["mcp-sub-server"]
