"""How long a command waits for a collector, by whichever route it asks."""

ANSWER_DEADLINE_S = 90.0

# A job that has just started has this long to elect a collector, and its daemons to show that they run.
START_DEADLINE_S = 5.0

POLL_S = 0.1
