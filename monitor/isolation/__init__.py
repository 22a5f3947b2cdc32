"""The daemon runs users' Python in child processes, which it can end if they hang or crash.

An `ObjectProxy` stands for one scorer or endpoint. Its `Host` manages the processes of the user's
module. A `ChildProcess` is the daemon's end of one of those, and `child` is what runs in it.
"""
