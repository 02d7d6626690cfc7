"""`cardiqc infarct`: one function for each subcommand."""
