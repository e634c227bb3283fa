"""From records or a captured file to messages."""
