"""The protocol that turns labelled scans into a bundle."""
