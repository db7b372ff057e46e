"""The stack tools, one module each, and what is done with their frames.

`tool.py` has the protocol that each tool follows, `toolbox.py` the order in which they are tried, and `results.py`
runs them.
"""
