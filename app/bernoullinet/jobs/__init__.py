"""Durable jobs. DBOS holds each job's only record, and the store holds its data and checkpoints until it finishes."""
