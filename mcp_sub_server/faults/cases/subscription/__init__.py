"""Cases on subscriptions."""
