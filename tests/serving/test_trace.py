import gzip
import json

import pytest

from minikv.serving import Arrival, make_traffic, read_trace, trace, write_trace

TRACE = [Arrival(0, 600, 5, [7, 8]), Arrival(20, 512, 0, [7]), Arrival(20, 1, 9, [2**70])]
LINES = [json.dumps(arrival._asdict()) for arrival in TRACE]
TEXT = "\n".join(LINES) + "\n"


def read(tmp_path, data, name="t.jsonl", **options):
    (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return read_trace(tmp_path / name, **options)


@pytest.mark.parametrize(
    "data",
    [
        TEXT.rstrip(),
        TEXT.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        gzip.compress(TEXT.encode()),
        TEXT.replace("{", '{"user": "Zoë", ').encode("cp1252"),
        TEXT.replace("600", "600.0").replace(": 20,", ': "20",'),
        "\n".join(LINES[1:] + LINES[:1]),
    ],
    # gzip's bytes hold the time, so as names they would differ between the workers.
    ids=["no last newline", "windows", "utf-16", "gzip", "cp1252", "loose numbers", "unsorted"],
)
@pytest.mark.parametrize("name", ["t.jsonl", "t.jsonl.gz"])
def test_a_trace_as_people_save_it(tmp_path, data, name):
    assert read(tmp_path, data, name) == TRACE


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (LINES[0][:-9], "not one whole JSON object"),
        ("[1, 2]", "not one whole JSON object"),
        ("[" * 100_000, "not one whole JSON object"),
        (LINES[0].replace("hash_ids", "ids"), "hash_ids: field required"),
        (LINES[0].replace("600", "-1"), "input_length: input should be greater"),
        (LINES[0].replace("[7, 8]", "[7, 8.5]"), "hash_ids: input should be a valid integer"),
        (LINES[0].replace(": 0,", ": NaN,"), "timestamp"),
        (LINES[0].replace("600", "32"), "need 1 hash_ids at a block size of 512, but it has 2"),
        ("x" * 2**23, "longer than the limit"),
    ],
    ids=range(9),
)
def test_a_bad_line_is_named(tmp_path, line, message):
    with pytest.raises(ValueError, match=f"t.jsonl, line 3: .*{message}"):
        read(tmp_path, f"{LINES[0]}\n\n{line}\n{LINES[1]}")


def test_a_bad_file_says_why(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="holds no requests"):
        read(tmp_path, "")
    with pytest.raises(ValueError, match="damaged or unfinished"):
        read(tmp_path, gzip.compress(TEXT.encode())[:-12])
    monkeypatch.setattr(trace, "MAX_BLOCKS", 3)
    with pytest.raises(ValueError, match="line 3: the limit is"):
        read(tmp_path, TEXT)


@pytest.mark.parametrize(("kind", "name"), [("chat", "a.jsonl"), ("agent", "a.jsonl.gz")])
def test_synthetic_traffic_is_a_valid_trace_and_overwrites_nothing(tmp_path, kind, name):
    made = make_traffic(kind, 300, seed=1)
    assert len(made) == 300 and made == make_traffic(kind, 300, seed=1) != make_traffic(kind, 300)
    write_trace(tmp_path / name, made)
    with pytest.raises(FileExistsError):
        write_trace(tmp_path / name, TRACE)
    assert read_trace(tmp_path / name) == made
    prefixes = {tuple(a.hash_ids[: end + 1]) for a in made for end in range(len(a.hash_ids))}
    assert len(prefixes) == len({prefix[-1] for prefix in prefixes})


@pytest.mark.parametrize("kind", ["chat", "agent"])
def test_traffic_comes_at_about_the_rate_that_was_asked_for(kind):
    times = [arrival.timestamp / 1000 for arrival in make_traffic(kind, 20_000, rate=5)]
    assert 10_000 / (times[15_000] - times[5000]) == pytest.approx(5, rel=0.15)
