"""The daemon runs rounds on a schedule, delivers alerts and serves HTTP."""
