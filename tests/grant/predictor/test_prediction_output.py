import os
import shutil
from html.parser import HTMLParser

import pandas as pd
import pytest

from baselines import predict_log
from baselines.cli import predict
from tests.grant.predictor.logs import make_building_log, make_log

LOG = make_log({"a": [0, 7], "b": [3]})


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


@pytest.mark.parametrize("link", [None, os.symlink, os.link], ids=["same path", "symbolic link", "hard link"])
def test_the_log_is_never_overwritten(tmp_path, monkeypatch, link):
    log_path = tmp_path / ("log.csv" if link else "links.csv")
    LOG.to_csv(log_path, index=False)
    if link:
        link(log_path, tmp_path / "links.csv")
    for name in ("periods.csv", "scores.csv", "links.png"):  # like the output of a release without a manifest
        (tmp_path / name).write_text("earlier output")
    expected = read_files(tmp_path)
    monkeypatch.chdir(tmp_path)
    result = predict_log(log_path.name)
    monkeypatch.chdir(tmp_path.parent)
    with pytest.raises(ValueError, match="would overwrite the input"):
        result.save(tmp_path)
    with pytest.raises(ValueError, match="would overwrite the input"):
        predict([log_path], out=tmp_path)
    assert read_files(tmp_path) == expected


def test_a_users_file_is_kept_and_the_command_fails_before_it_reads_the_log(tmp_path):
    (tmp_path / "scores.csv").write_text("name,grade\n")
    with pytest.raises(ValueError, match=r"scores\.csv exists and was not written by mtc"):
        predict([tmp_path / "missing.csv"], out=tmp_path)
    with pytest.raises(ValueError, match=r"scores\.csv exists and was not written by mtc"):
        predict_log(LOG).save(tmp_path)
    assert read_files(tmp_path) == {"scores.csv": b"name,grade\n"}


def test_earlier_output_is_replaced_with_or_without_a_manifest(tmp_path):
    current, legacy = tmp_path / "current", tmp_path / "legacy"
    predict_log(LOG).save(current)
    shutil.copytree(current, legacy, ignore=shutil.ignore_patterns(".*", "devices.csv", "report.html"))
    earlier_scores = (current / "scores.csv").read_text()
    result = predict_log(make_log({"a": [0, 7, 50, 61, 90], "b": [3, 33, 95]}))
    for directory in (current, legacy):
        result.save(directory)
        assert (directory / "scores.csv").read_text() != earlier_scores
    assert (legacy / "superseded" / "1" / "scores.csv").read_text() == earlier_scores


class PageParser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), set()

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data):
        self.texts.add(data)


def test_the_report_is_self_contained_and_names_stay_text(tmp_path):
    names = {"door": "<script>alert(1)</script>", "hall": '"><img src=x onerror=alert(1)>', "heat": "{{ 7 * 7 }} &lt;"}
    predict_log(make_building_log().replace({"device": names})).save(tmp_path)
    page = PageParser()
    page.feed((tmp_path / "report.html").read_text("utf-8"))
    assert set(names.values()) <= page.texts
    assert "svg" in page.tags
    assert not {"script", "img", "link"} & page.tags
    assert not {"src", "href", "onerror"} & page.attributes


def test_the_command_passes_the_readers_options_and_states_what_it_read(tmp_path, capsys):
    times = pd.date_range("2024-03-04", periods=40, freq="5min")
    for name, part in {"a.txt": times[:25], "b.txt": times[25:]}.items():
        (tmp_path / name).write_text("".join(part.strftime("%d.%m.%Y %H:%M vanne-é\n")) + "end\n", "cp1252")
    predict(
        [tmp_path / "a.txt", tmp_path / "b.txt"],
        time_column=["1", "2"],
        device_column="3",
        header=False,
        time_format="%d.%m.%Y %H:%M",
        timezone="Europe/Paris",
        encoding="cp1252",
        skip_invalid_rows=True,
        out=tmp_path / "out",
    )
    output = capsys.readouterr().out
    assert "timestamps in Europe/Paris, from 2024-03-04 00:00:00 to 2024-03-04 03:15:00" in output
    assert "Invalid rows skipped: 2." in output
    (device,) = pd.read_csv(tmp_path / "out" / "devices.csv").itertuples()
    assert (device.device, device.packets, device.period_seconds) == ("vanne-é", 40, 300)
    assert pd.Timestamp(device.next_expected_time) == pd.Timestamp("2024-03-04 03:20", tz="Europe/Paris")
