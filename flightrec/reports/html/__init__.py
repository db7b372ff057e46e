"""`report.html`: one file that needs no network. Each module makes one part, and the template escapes all text."""
