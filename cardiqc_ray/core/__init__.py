"""Types, configuration and errors that every layer shares."""
