"""A capture, prepared for the rules: its ranks, what they wait on, and its failures. Nothing here blames anybody."""
