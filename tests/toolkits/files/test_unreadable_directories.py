import os
from pathlib import Path

from loopbook.toolkits.files.reading import FileReader


def test_listing_and_search_report_an_unreadable_directory(tmp_path, monkeypatch):
    for name in ("locked", "open"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "notes.txt").write_text("needle")
    scan_directory = os.scandir

    def refuse_locked_directory(path):  # permissions do not restrict root
        if Path(path).name == "locked":
            raise PermissionError
        return scan_directory(path)

    reader = FileReader(tmp_path.resolve())
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", refuse_locked_directory)
        for result in (reader.list_files(), reader.search("needle")):
            assert "notes.txt" in result and result.endswith("[Directories skipped, being unreadable: 1.]")
        assert "unreadable" not in reader.search("needle", "open")
