"""The thresholds that the statistics apply, and that summaries and figures explain."""

MIN_GROUP = 20
"""An estimate from fewer rows than this is NaN, which tables and figures show as a gap."""
ALPHA = 0.05
"""A p-value below this is significant."""
