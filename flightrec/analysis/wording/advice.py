"""The next steps that several rules give."""

RECORD_NEXT_TIME = "Start the job with `flightrec run` next time, for every rank's stack at that moment."
RUN_AGAIN = "Run it again under `flightrec run`."
KEEP_HOOKS_LOADED = "Keep flightrec's entry on PYTHONPATH, and start Python without -I, -E or -S."
LOOK_AT_WHAT_RANKS_SHARE = (
    "Compare the ranks' stacks. If they are all in one place, look at what they share: a server or a disk."
)
ISSUE_THE_SAME_CALLS = "Every member of a group must issue the same calls in the same order."
