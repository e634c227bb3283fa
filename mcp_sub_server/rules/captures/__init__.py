"""Files that people have, such as a log or a HAR, turned into the records of a trace.

`reader.read` is the way in. From there on a capture is decoded and checked like any trace.
"""
