"""`audit`: test whether the resource subscriptions of any server work."""
