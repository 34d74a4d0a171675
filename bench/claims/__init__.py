"""Small benchmarks for single claims, each run as `python -m bench.claims.NAME`."""
