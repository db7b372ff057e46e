"""The watchdog and its triggers, which decide when a stall is worth a capture. They use no clock or I/O."""
