"""What the collector tells people and other programs: standard error, commands that wait, and metrics."""
