"""The small programs that the agent starts. Each runs in a process of its own, since it may hang or crash.

They start during a capture, so they import no other part of flightrec.
"""
