"""A witness learns from earlier pairs what to bet on. Each kind of score has one."""
