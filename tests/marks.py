import pytest

# For a test of what the worker does alike under either executor.
docker_is_slow = pytest.mark.parametrize(
    "executor", ["native", pytest.param("docker", marks=pytest.mark.slow)], indirect=True
)
