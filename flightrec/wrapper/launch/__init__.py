"""Reads from a command line which launcher it starts, and what that launcher is told."""
