"""The store that replicas share, on Redis or Valkey. Its keys: docs/reference/replicas.md."""

from mcp_sub_server.server.store.redis.store import RedisStore

__all__ = ["RedisStore"]
