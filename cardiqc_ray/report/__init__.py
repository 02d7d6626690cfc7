"""The templates, scripts, charts and server that every pipeline's pages share."""
