"""The agent's connection to the collector, and what it does without one."""
