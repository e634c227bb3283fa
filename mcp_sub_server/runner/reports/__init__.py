"""The results of a fuzz run, in each form that they are written in."""
