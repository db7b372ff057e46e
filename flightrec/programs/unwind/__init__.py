"""Finds native stacks on x86-64 from copies of each thread's registers and stack memory.

`threads` takes a `Snapshot` of each thread. `unwinder` then walks from one frame to its caller: `cfi` looks up the
`Row` of rules for the frame's address in its library, and the row gives the caller's registers.
"""
