"""A package, so that the browser closes before the tests of the next folder."""
