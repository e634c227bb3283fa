"""The page at `/`. Python reads and judges the trace, and the scripts in static/ only draw it."""
