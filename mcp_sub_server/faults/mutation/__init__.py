"""Seeded changes to a valid frame, as cases."""
