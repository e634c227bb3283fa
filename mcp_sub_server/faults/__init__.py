"""Malformed and awkward traffic, made by tampering with the right traffic."""
