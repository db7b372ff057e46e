"""Native stacks from copies of registers and stack memory."""
