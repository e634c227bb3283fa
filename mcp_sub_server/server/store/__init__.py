"""Everything that replicas of a server would have to share.

`base.py` is the contract. `memory.py` is the plain way to keep it, and the one to read first.
"""
