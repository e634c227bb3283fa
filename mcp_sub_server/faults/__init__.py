"""Malformed and awkward traffic, made by rewriting the correct traffic.

The server always produces correct output. `wire.py` holds that back, and `injector.py` finds the
point of the conversation that it belongs to (`points.py`). If a trigger names that point
(`triggers.py`), its faults (`kinds.py`) rewrite the output (`rewrite.py`) before it is sent.

Faults and triggers are data: they can be compared, combined and saved as JSON.
"""
