"""Everything that replicas of a server would have to share."""
