"""Malformed and awkward traffic, made by changing the correct traffic."""
