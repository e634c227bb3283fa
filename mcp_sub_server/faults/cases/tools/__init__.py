"""Cases on listing and calling tools."""
