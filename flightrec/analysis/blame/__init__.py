"""The ways of laying blame that several steps of the pipeline share, so that no step calls another."""
