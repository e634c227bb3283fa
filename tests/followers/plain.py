"""A correct follower and caller on the standard library alone. It shares no code with ours.

    python -I -S plain.py [--workload NAME] [--defect NAME]... [--habit NAME]... URL_OR_PATH

A defect makes it wrong in one way, and a habit makes it odd but still right. Both are listed in
plain_follower/switches.py.
"""

import os
import sys

if __name__ == "__main__":
    sys.path.insert(0, os.path.dirname(os.path.abspath(__file__)))  # -I leaves it out
    from plain_follower.main import main

    main(sys.argv[1:])
