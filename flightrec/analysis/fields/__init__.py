"""Fills the fields of the verdict from a finding. The verdict is only the conclusion, so each list is cut short."""
