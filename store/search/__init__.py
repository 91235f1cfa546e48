"""Full-text search and usage reports, from an index that is only a cache."""
