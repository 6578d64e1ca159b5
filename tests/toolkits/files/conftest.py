import pytest
from support.project import private_key, root, write_files  # noqa: F401

from loopbook.toolkits.files.reading import FileReader


@pytest.fixture
def reader(root):  # noqa: F811
    return FileReader(root)
