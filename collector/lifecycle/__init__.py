"""The state machines of the job, its stall and its incident, and the coordinator that performs their actions."""
