"""The rules, one in each module. A rule looks at the job, and gives a finding or passes. pipeline.py orders them."""
