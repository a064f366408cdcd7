import pytest


@pytest.fixture(scope="module")
def photo(astronaut):
    return astronaut.image.resize((256, 256)).crop((0, 0, 256, 160))
