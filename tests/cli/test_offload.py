import io

import pytest

TINY = ("--model", "tiny-random", "--max-new-tokens", 20)
TEXT = "A long prompt,\nin two lines, that fills several blocks."


def test_offload_gives_the_same_text_and_says_where_the_cache_is(minikv):
    plain = minikv("generate", TEXT, *TINY, "--dtype", "float32")
    flags = ("--offload", "--block-size", 8, "--ring-size", 2)
    code, out, err = minikv("generate", TEXT, *TINY, "--dtype", "float32", *flags)
    assert (code, out) == (0, plain.out) and len(out) == 20
    assert "10 pages of 8" in err and "the ring holds 2 of them, 8,192 bytes" in err


@pytest.mark.parametrize(
    "data", [TEXT.encode(), b"\xef\xbb\xbf" + TEXT.replace("\n", "\r\n").encode()]
)
def test_a_prompt_comes_from_a_file_or_from_stdin(minikv, tmp_path, monkeypatch, data):
    (tmp_path / "prompt.txt").write_bytes(data)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))
    expected = minikv("generate", TEXT, *TINY).out
    for name in ("prompt.txt", "-"):
        assert minikv("generate", "--prompt-file", name, *TINY).out == expected


@pytest.mark.parametrize(
    ("words", "told"),
    [
        (["Hi", "--offload", "--ring-size", 1], "at least 2 buffers"),
        (["Hi", "--block-size", 8], "--block-size only applies with --offload"),
        (["Hi", "--prompt-file", "empty"], "not both"),
        ([], "Give a PROMPT"),
        (["--prompt-file", "missing"], "missing cannot be read"),
        (["--prompt-file", "."], "cannot be read"),
        (["--prompt-file", "empty"], "empty is empty"),
        (["--prompt-file", "latin"], "latin is not UTF-8"),
    ],
)
def test_refusals(refusal, tmp_path, words, told):
    (tmp_path / "empty").touch()
    (tmp_path / "latin").write_bytes("café".encode("cp1252"))
    assert told in refusal("generate", *words, *TINY)
