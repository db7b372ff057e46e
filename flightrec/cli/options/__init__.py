"""Each command's options. Every command loads all of this, so it imports only the standard library."""
