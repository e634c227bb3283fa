"""What a trace or a capture shows. Nothing here does I/O or reads a clock."""
