"""Crashes, exceptions and deaths, turned into faults for the collector."""
