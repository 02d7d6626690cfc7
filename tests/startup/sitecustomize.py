"""Put on PYTHONPATH, this spares a new process the garbage collections that take a tenth of its imports' time."""

import gc

gc.set_threshold(100_000)
