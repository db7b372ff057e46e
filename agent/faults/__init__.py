"""Turns crashes, exceptions and deaths into faults for the collector. `detector.py` is the place to start."""
