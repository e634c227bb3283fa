"""The handlers of requests, but for subscriptions."""
