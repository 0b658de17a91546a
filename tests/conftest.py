import os
import tempfile

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("script_cases")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache():
    """Tests, and the processes they start, leave the user's cache alone."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["DAPHPY_CACHE_DIR"] = folder
        yield
