"""The merge queue. A caller logs a request and waits; a worker process, one for each repository, carries it out.

`calling.py` is the caller's side, `worker.py` the worker's, and `outcomes.py` logs how each request ends.
`processes.py` starts and finds the workers, and knows who still waits.
"""
