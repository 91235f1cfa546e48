"""The runtime: one task for each active session. `states.py` says how a session behaves."""
