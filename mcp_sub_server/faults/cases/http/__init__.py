"""Cases on HTTP itself."""
