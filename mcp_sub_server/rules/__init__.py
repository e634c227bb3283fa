"""Finds the rules of MCP that some traffic breaks. Nothing here does I/O or reads a clock.

`captures/` turns a file, such as a log or a HAR, into the records of a trace. `decoder.py` turns
records into messages. `engine.py` takes each message through the rules in `checks/`: start there.
"""
