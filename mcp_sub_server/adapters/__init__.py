"""Ready-made adapters for `fuzz --adapter`. The product never imports them.

Each folder holds one library's adapter and its manifest. Where a language has several, the part
that reads commands and writes replies is in shared/, and is copied beside each of them.
"""
