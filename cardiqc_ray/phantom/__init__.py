"""Synthetic hearts with exactly known answers, and the damage that real scans suffer."""
