"""Subscribing and notifying.

A change is committed to the store (`ScenarioState.edit`), which announces it on every replica
(`StoreListener.on_changes`). From there `fanout.py` finds the subscribers.

Modern era: `listen.py` registers a `ListenNotifier`, which is handed each change and writes it.
Legacy era: `subscribe.py` registers the session with the store, where its changes then wait. A
`SessionNotifier` takes them from there, whenever the session has a stream open.
"""
