"""Adapting a bundle to a few labelled patients: `cardiqc train --from`."""
