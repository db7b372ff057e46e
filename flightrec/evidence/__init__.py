"""The data that all parts share. Each module here is public to the other parts."""
