"""The one adapter between plain callables and Ray."""
