"""The `audio-folder` loader, on a tiny repository with a window of one second."""

import hashlib
import re
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

transformers = pytest.importorskip("transformers")
soundfile = pytest.importorskip("soundfile")

from toolchain.worker.core.errors import InputError, RecipeMismatch  # noqa: E402
from toolchain.worker.data.audio_folder import AudioFolder  # noqa: E402
from toolchain.worker.data.resampling import resample  # noqa: E402

RATE = 16000


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whisper")
    transformers.WhisperConfig().save_pretrained(folder)
    transformers.WhisperFeatureExtractor(feature_size=20, chunk_length=1).save_pretrained(folder)
    return folder


@pytest.fixture
def load(tmp_path, repository):
    task = "automatic-speech-recognition"
    return lambda **args: AudioFolder(tmp_path, repository=repository, task=task, **args)


def tone(rate, hertz=440.0, seconds=0.5):
    return 0.4 * np.sin(2 * np.pi * hertz * np.arange(int(rate * seconds)) / rate)


def put(root, *clips, **texts):
    for name in clips:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(root / name, tone(RATE), RATE)
    for name, text in texts.items():
        (root / name).write_text(text, encoding="utf-8")


def transcripts(data):
    return {data.sample_id(it): data[it][1] for it in range(len(data))}


@pytest.mark.parametrize(
    ("name", "rate", "subtype", "gains"),
    [
        ("a.wav", 16000, "PCM_16", [1]),
        ("a.WAV", 8000, "PCM_32", [1]),
        ("a.wav", 48000, "FLOAT", [0, 2, 1]),
        ("a.flac", 44100, "PCM_24", [0.5, 1.5]),
    ],
)
def test_any_form_gives_the_same_features(tmp_path, repository, load, name, rate, subtype, gains):
    def faded(rate):
        return tone(rate) * np.sin(2 * np.pi * np.arange(rate // 2) / rate) ** 2

    soundfile.write(tmp_path / name, np.outer(faded(rate), gains), rate, subtype)
    extractor = transformers.AutoFeatureExtractor.from_pretrained(repository)
    expected = extractor(faded(RATE), sampling_rate=RATE, return_tensors="pt")["input_features"]
    data = load()
    (features,), transcript = data[0]
    assert (features.shape, transcript) == ((1, 20, 100), None)
    torch.testing.assert_close(features, expected, atol=0.02, rtol=0)


@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(st.integers(160, 1920).map(lambda it: 50 * it), st.floats(0, 1))
def test_resampling_keeps_the_band_and_removes_the_rest(rate, share):
    kept = share * 0.85 * min(rate, RATE) / 2
    signal = tone(rate, kept)
    if rate > RATE:
        signal += tone(rate, (RATE + share * (rate - RATE)) / 2)
    error = resample(signal, rate, RATE) - tone(RATE, kept)
    assert np.abs(error[200:-200]).max() < 0.4 * 2 * 10 ** (-90 / 20)


def test_resampling_gives_the_same_bits_everywhere():
    signal = (np.arange(5000) ** 2 % 251 - 125) / 128
    digest = hashlib.sha256(resample(signal, 44100, RATE).tobytes()).hexdigest()
    assert digest[:16] == "269087ed541dfe3a"


def test_a_long_clip_is_read_in_part_and_loses_its_transcript(tmp_path, load):
    sound = np.tile(tone(RATE, seconds=1).astype(np.float32), 300)
    for name, frames in (("a", RATE), ("b", RATE + 1), ("c", len(sound))):
        soundfile.write(tmp_path / f"{name}.wav", sound[:frames], RATE)
        (tmp_path / f"{name}.txt").write_text("words")
    data = load()
    assert [data.is_truncated(it) for it in range(3)] == [False, True, True]
    assert list(transcripts(data).values()) == ["words", None, None]
    tracemalloc.start()
    features = data[2][0][0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert torch.equal(features, data[0][0][0])
    assert peak < sound.nbytes / 8


@pytest.mark.parametrize(
    "texts",
    [
        {"metadata.csv": 'file_name,transcription\nin/a.wav,"one, two"\nin/é.flac,three'},
        {"in/metadata.csv": "\ufeffSentence;File_Name\r\none, two;A.WAV\r\nthree;e\u0301.flac"},
        {"metadata.csv": "path|text\nC:\\data\\in\\a.wav|one, two\né.flac|three"},
        {"in/metadata.jsonl": '{"file_name": "a.wav", "text": "one, two"}', "in/é.txt": "three"},
        {"in/1-2.trans.txt": "a one, two\né three\nabsent four\n"},
        {"in/a.txt": "\ufeffone,\r\ntwo\r\n", "in/é.flac.txt": "three"},
    ],
)
def test_each_layout_gives_the_transcripts(tmp_path, load, texts):
    put(tmp_path, "in/a.wav", "in/é.flac", "in/z.wav", **texts)
    assert transcripts(load()) == {"in/a.wav": "one, two", "in/é.flac": "three", "in/z.wav": None}


def test_a_labels_file_has_to_cover_the_selection(tmp_path, load):
    texts = {"said.tsv": "file_name\ttext\na.wav\tone\nb.wav\ttwo", "a.txt": "other"}
    put(tmp_path, "a.wav", "b.wav", "c.wav", **texts)
    for labels in ("said.tsv", tmp_path / "said.tsv"):
        assert transcripts(load(labels=labels, glob="a.*")) == {"a.wav": "one"}
    with pytest.raises(InputError, match=r"no transcript for c\.wav"):
        load(labels="said.tsv")
    with pytest.raises(RecipeMismatch, match=r"such files there: said\.tsv"):
        load(labels="sad.tsv")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("b.wav,one", "line 2: the data has no clip 'b.wav'"),
        ("a.wav,one", "could be x/a.wav or y/a.wav"),
        ("x/a.wav,one\nx/a.wav,two", "another transcript in metadata.csv, line 2"),
        ("x/a.wav,one, two", "line 2: the row has 3 cells"),
    ],
)
def test_unclear_rows_name_their_cause(tmp_path, load, rows, message):
    put(tmp_path, "x/a.wav", "y/a.wav", **{"metadata.csv": f"file_name,text\n{rows}"})
    with pytest.raises(InputError, match=re.escape(message)):
        load()


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [
        ("a.wav", 0, "is empty"),
        ("a.wav", 20, "cannot be read"),
        ("a.wav", 44, "cut off"),
        ("a.wav", -100, "cut off"),
        ("a.flac", -100, "cut off|cannot be read"),
        ("a.mp3", -500, "cut off|cannot be read"),
        ("a.ogg", -100, "cut off|cannot be read"),
    ],
)
def test_a_damaged_or_foreign_file_is_named(tmp_path, load, name, size, message):
    put(tmp_path, name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:size])
    with pytest.raises(InputError, match=f"{name}: .*({message})"):
        load()[0]


@pytest.mark.parametrize(
    ("sound", "container", "message"),
    [([], "WAV", "holds no sound"), ([np.nan], "WAV", "NaN"), ([0.0], "AIFF", "this is AIFF")],
)
def test_unusable_sound_is_refused(tmp_path, load, sound, container, message):
    soundfile.write(tmp_path / "a.wav", np.array(sound), RATE, "FLOAT", format=container)
    with pytest.raises(InputError, match=message):
        load()[0]


def test_a_recording_through_a_pipe_is_whole(tmp_path, load):
    put(tmp_path, "a.wav")
    whole, unknown = (tmp_path / "a.wav").read_bytes(), b"\xff" * 4
    (tmp_path / "b.wav").write_bytes(whole[:4] + unknown + whole[8:40] + unknown + whole[44:])
    data = load()
    assert torch.equal(data[0][0][0], data[1][0][0])


def test_a_cut_off_rf64_file_is_named(tmp_path, load):
    soundfile.write(tmp_path / "a.wav", tone(RATE), RATE, format="RF64")
    (tmp_path / "b.wav").write_bytes((tmp_path / "a.wav").read_bytes()[:-100])
    data = load()
    assert data[0][0][0].shape == (1, 20, 100)
    with pytest.raises(InputError, match=r"b\.wav: the file is cut off"):
        data[1]


def test_a_list_says_nothing_of_another_folder(tmp_path, load):
    put(tmp_path, "x/a.wav", "y/b.wav", **{"x/1.trans.txt": "a one\nb two"})
    assert transcripts(load()) == {"x/a.wav": "one", "y/b.wav": None}
