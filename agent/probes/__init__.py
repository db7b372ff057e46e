"""What a capture reads of the node, apart from stacks."""
