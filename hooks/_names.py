"""What the wrapper, the hooks and the agent call the things that they share."""

RUNTIME_VARIABLE = "_FLIGHTREC_RUNTIME"  # On the wrapper's node.
HOLD_VARIABLE = "_FLIGHTREC_HOLD"
ATTEMPT_VARIABLE = "_FLIGHTREC_ATTEMPT"
OUTER_RANK_VARIABLE = "_FLIGHTREC_OUTER_RANK"  # RANK and WORLD_SIZE, as the wrapper had them.
TAP_VARIABLE = "FLIGHTREC_TAP"  # `python` keeps the native kernel out.
TRIAL_VARIABLE = "_FLIGHTREC_TRIAL"  # A build of it that is being tested.
# For a process that a scheduler starts on another node, and that must bring up an agent there.
NODE_VARIABLE = "_FLIGHTREC_NODE"
JOB_VARIABLE = "_FLIGHTREC_JOB"
PYTHON_VARIABLE = "_FLIGHTREC_PYTHON"
PYTHONPATH_VARIABLE = "_FLIGHTREC_PYTHONPATH"

THREAD_NAME = "flightrec"
STACKS_THREAD_NAME = "flightrec-stack"  # As in _stacks.c.

# In the runtime folder. A process's own files are PID-STARTED and a suffix.
RUNTIME_PREFIX = "flightrec-"
AGENT_SOCKET = "agent.sock"
AGENT_PID = "agent.pid"
KEEPER_PID = "keeper.pid"
REACHED = "reached"  # The hooks have run in some process.
RING = ".ring"
RAISING = ".raising"
DEAD_THREADS = ".dead-threads"
TRACER_NAMED = ".tracer-named"
FAULTHANDLER_DUMP = ".dump"
# The job's members, which keep the folder open while they live. flightrec/runtime/folder.py reads them.
WRAPPER = ".wrapper"
ROOT = ".root"  # A wrapper's command.
TASK = ".task"  # A process that a scheduler started, with no wrapper above it.
# As in _stacks.c, after the pid alone.
STACKS_WANTED = ".ask"
STACKS = ".stacks"
NCCL_STATE_WANTED = ".nccl-ask"
NCCL_STATE = ".nccl"

# `struct report` in _crash.c. Every other message to the agent's socket is a JSON object.
SIGNAL_REPORT = "=8iQ"
