"""The two published methods, which cardiqc reproduces and scores its default gate against.

The first labels each slice's quality (`quality_labels`), predicts that label by the best classifier of a grid (`grid`,
`gate`), and tests whether filtering trains a better segmenter (`experiment`). The second judges a slice by rules on a
detector's confidences (`cleaning`).
"""
