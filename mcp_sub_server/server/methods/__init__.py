"""The handlers of requests, except those in `subscriptions/`."""
