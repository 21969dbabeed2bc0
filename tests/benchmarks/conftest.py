"""Scenarios that take too long for `make test`. Name a file to run it: pytest -s tests/benchmarks/test_cluster.py"""

from tests.integration.conftest import bucket, primed, ray_cluster, short_demo, slides  # noqa: F401
