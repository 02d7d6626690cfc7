"""Method C: late enhancement, as pure functions on arrays."""
