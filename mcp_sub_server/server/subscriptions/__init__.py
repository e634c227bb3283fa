"""Subscribing and notifying: `listen.py` in the modern era, `subscribe.py` in the legacy one."""
