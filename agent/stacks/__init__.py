"""The stack tools, one module each, and what is done with their frames."""
