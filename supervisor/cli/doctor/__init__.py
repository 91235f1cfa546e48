"""What `longwatch doctor` checks."""
