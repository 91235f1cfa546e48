"""The routes, with a module for each feature. docs/http-api.md is their manual."""
