"""The stand-in for an agent's model: the APIs that it speaks, and what it reads in a request."""
