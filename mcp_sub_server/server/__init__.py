"""The protocol's server side, apart from any transport."""
