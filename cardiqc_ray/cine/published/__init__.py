"""The two published methods: their quality labels, classifier grid, cleaning rules and experiment."""
