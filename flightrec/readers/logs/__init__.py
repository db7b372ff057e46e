"""Job logs. Each module of patterns has KEYWORDS, one of which is on any line that starts something that it reads."""
