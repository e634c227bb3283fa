"""A program that cannot be changed makes one call, and exits."""
