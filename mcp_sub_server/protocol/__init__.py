"""The protocol itself: tables, parsers and checks, with no I/O."""
