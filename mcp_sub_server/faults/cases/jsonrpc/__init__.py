"""Cases on JSON and JSON-RPC."""
