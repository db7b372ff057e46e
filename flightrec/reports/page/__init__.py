"""`report.html`: one file that needs no network.

Each module works out one section as plain data. The template, page.html, lays that out and escapes all text.
"""
