"""What the owner of the fleet's server does. The daemon imports none of it."""
