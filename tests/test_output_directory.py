import pytest

from baselines.output_directory import MANIFEST, OutputDirectory, list_files


def write_files(directory, contents, **options):
    with directory.stage_files(**options) as staging:
        for name, text in contents.items():
            (staging / name).parent.mkdir(exist_ok=True)
            (staging / name).write_text(text)


def read_files(path):
    return {name: (path / name).read_text() for name in list_files(path) if not name.endswith(MANIFEST)}


def test_earlier_output_is_replaced_and_obsolete_files_are_removed_unless_edited(tmp_path):
    write_files(OutputDirectory(tmp_path), {"a.csv": "1", "figures/old": "1", "figures/edited": "1"})
    (tmp_path / "figures/edited").write_text("edited")
    (tmp_path / "figures/mine").write_text("mine")
    write_files(OutputDirectory(tmp_path), {"a.csv": "2"}, obsolete=["figures/*"])
    assert read_files(tmp_path) == {"a.csv": "2", "figures/edited": "edited", "figures/mine": "mine"}


def test_a_users_file_is_rejected_and_nothing_is_written(tmp_path):
    (tmp_path / "b.csv").write_text("mine")
    with pytest.raises(ValueError, match=r"b\.csv exists and was not written by mtc"):
        write_files(OutputDirectory(tmp_path), {"a.csv": "1", "b.csv": "1"})
    assert read_files(tmp_path) == {"b.csv": "mine"}


def test_an_edited_output_is_rejected_or_kept(tmp_path):
    write_files(OutputDirectory(tmp_path), {"a.csv": "1"})
    (tmp_path / "a.csv").write_text("edited")
    with pytest.raises(ValueError, match="was edited"):
        OutputDirectory(tmp_path).validate(["a.csv"])
    write_files(OutputDirectory(tmp_path), {"a.csv": "2"}, keep_edited=True)
    assert read_files(tmp_path) == {"a.csv": "2", "superseded/1/a.csv": "edited"}


@pytest.mark.parametrize("make_link", ["symlink_to", "hardlink_to"])
def test_an_earlier_output_that_is_an_input_is_rejected_through_a_link(tmp_path, make_link):
    write_files(OutputDirectory(tmp_path / "out"), {"a.csv": "1"})
    getattr(tmp_path / "log.csv", make_link)(tmp_path / "out/a.csv")
    with pytest.raises(ValueError, match="would overwrite the input"):
        OutputDirectory(tmp_path / "out", [tmp_path / "log.csv"]).validate(["a.csv"])


def test_output_without_a_manifest_is_superseded_only_if_it_is_complete(tmp_path):
    (tmp_path / "a.csv").write_text("old")
    with pytest.raises(ValueError, match="not written by mtc"):
        OutputDirectory(tmp_path, legacy_names=["a.csv", "b.csv"]).validate(["a.csv"])
    (tmp_path / "b.csv").write_text("same")
    write_files(OutputDirectory(tmp_path, legacy_names=["a.csv", "b.csv"]), {"a.csv": "new", "b.csv": "same"})
    assert read_files(tmp_path) == {"a.csv": "new", "b.csv": "same", "superseded/1/a.csv": "old"}
