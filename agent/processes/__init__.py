"""The job's processes on this node: which they are, and what /proc and their rings say of them."""
