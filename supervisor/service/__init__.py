"""What transports may use: operations, schemas, event streams, subscriptions and search."""
