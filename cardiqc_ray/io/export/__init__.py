"""The formats that a curated run is handed on in."""
