"""The store that replicas share, on Redis or Valkey. docs/replicas.md describes its keys."""

from mcp_sub_server.store.redis.store import RedisStore

__all__ = ["RedisStore"]
