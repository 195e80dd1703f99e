"""Running units on a Dask cluster's workers, while the relay, the ledger and the evidence stay on the coordinator."""
