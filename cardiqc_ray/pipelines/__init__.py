"""The stages of curation as plain callables, in their order."""
