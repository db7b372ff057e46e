"""Says what a culprit is doing. describe.py has the ordered list, and the other modules have its entries."""
