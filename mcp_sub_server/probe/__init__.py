"""How far a client follows a subscription: the commands `probe` and `matrix`."""
