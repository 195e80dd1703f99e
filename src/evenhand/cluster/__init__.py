"""Running units on the workers of a Dask cluster.

On the coordinator, `pool` submits each try as a Dask task to one of the `workers`, and `tries` does for it what needs
the relay or the run's folder. On a worker, `plugin` passes the task to the run's own `process`, which calls back
through `remote`.

Dask may run a task again. A task can claim its unit only once, and gets tokens for the relay only then, so nothing is
spent or counted twice.
"""
