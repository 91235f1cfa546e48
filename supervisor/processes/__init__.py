"""Agent processes that outlive the daemon. Only this layer knows where an agent runs."""
