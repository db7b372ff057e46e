"""The overrides. Each may replace the finding of a hang with a reason that lies behind it."""
