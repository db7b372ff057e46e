"""The phrases and sentences that several parts of the analysis use."""
