"""The networks, the quality gate, and the bundle that stores them."""
