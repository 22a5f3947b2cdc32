"""Running users' Python in child processes, where the daemon can end it.

A `Guest` stands for one scorer or endpoint. Its `Host` keeps the processes of the module that it
comes from. A `Process` is the daemon's end of one of those, and `child` is what runs in it.
"""
