"""The amendments. Each takes the finding so far, and returns it as it is or with more in it."""
