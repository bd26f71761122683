import pytest

import fastad_ext
from tests.ext.runners import build_driver


@pytest.fixture(scope="package", params=["portable", "avx2", "avx512", "neon"])
def isa(request):
    return request.param


@pytest.fixture(scope="package")
def driver(isa, tmp_path_factory):
    """The command that emulates `isa`, or None if this CPU supports it."""
    if isa in fastad_ext.list_supported_isas():
        return None
    if isa == "avx2":
        pytest.skip("this CPU has no AVX2")
    return build_driver(isa, tmp_path_factory.mktemp(isa))
