"""The gate: a small process that is a confined session's only way to the network and the daemon.

It holds the session's network namespace, and lives for as long as a process is in that. So it
outlives the daemon, and a newer daemon will talk to it: change its messages only by adding to them.
To stay small it imports nothing else of longwatch, and of other libraries only h11.
"""
