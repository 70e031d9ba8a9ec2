"""Lossy sound, sound from a pipe, and HEIC: read whole, and to the same bits on another CPU."""

import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from toolchain.worker.core.errors import InputError, RecipeMismatch
from toolchain.worker.data.images import read_rgb
from toolchain.worker.data.listing import File

soundfile = pytest.importorskip("soundfile")
pillow_heif = pytest.importorskip("pillow_heif")

from toolchain.worker.data.clips import is_longer, read_mono  # noqa: E402

RATE = 16000
TIMES = np.arange(3 * RATE) / RATE
SOUND = 0.4 * np.sin(2 * np.pi * 440 * TIMES) * np.sin(np.pi * TIMES / 3)
LOSSY = {"a.mp3": ("MP3", None), "a.ogg": ("OGG", "VORBIS"), "a.opus": ("OGG", "OPUS")}
ROWS, COLUMNS = np.mgrid[:64, :96]
PHOTO = np.dstack([ROWS * 3, COLUMNS * 2, ROWS + COLUMNS]).astype(np.uint8)


def put(folder, name, content):
    (folder / name).write_bytes(content)
    return File(name, str(folder / name))


def encoded(container, subtype=None, sound=SOUND):
    soundfile.write(content := io.BytesIO(), sound, RATE, subtype, format=container)
    return content.getvalue()


def heic(pixels=PHOTO, **options):
    mode = "RGB" if pixels.dtype == np.uint8 else "RGB;16"
    pillow_heif.encode(mode, (96, 64), pixels.tobytes(), content := io.BytesIO(), **options)
    return content.getvalue()


@pytest.mark.parametrize("name", LOSSY)
def test_lossy_sound_is_whole_and_in_time(tmp_path, name):
    heard = read_mono(put(tmp_path, name, encoded(*LOSSY[name])), RATE, 30 * RATE)
    assert len(heard) == len(SOUND) and np.abs(heard - SOUND).mean() < 0.01


@pytest.mark.parametrize("cover", [0, 2**21])
def test_an_mp3_that_states_no_length_is_whole(tmp_path, cover):
    """It starts with large frames, so a guess from the first one would be far too short."""
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, RATE // 4)
    whole = encoded("MP3", sound=np.concatenate([noise, 0 * SOUND]))
    tag = b"ID3\3\0\0\1\0\0\0" + bytes(cover) if cover else b""
    file = put(tmp_path, "a.mp3", tag + whole[whole.index(whole[:2], 100) :])
    assert len(read_mono(file, RATE, 30 * RATE)) > len(SOUND) + len(noise)
    assert is_longer(file, RATE, 3 * RATE) and not is_longer(file, RATE, 4 * RATE)


@pytest.mark.parametrize("name", LOSSY)
def test_joined_recordings_are_refused_and_not_cut_to_the_first(tmp_path, name):
    one = encoded(*LOSSY[name])
    with pytest.raises(InputError, match="several recordings"):
        read_mono(put(tmp_path, name, one + one), RATE, 30 * RATE)


def test_tags_after_an_mp3_are_no_second_recording(tmp_path):
    tagged = encoded("MP3") + b"APETAGEX" + bytes(5000) + b"TAG" + bytes(125)
    assert len(read_mono(put(tmp_path, "a.mp3", tagged), RATE, 30 * RATE)) == len(SOUND)


def test_a_flac_from_a_pipe_is_whole(tmp_path):
    whole = encoded("FLAC")
    piped = put(tmp_path, "a.flac", whole[:22] + bytes(20) + whole[42:])  # no length and no MD5
    expected = read_mono(put(tmp_path, "b.flac", whole), RATE, 30 * RATE)
    assert np.array_equal(read_mono(piped, RATE, 30 * RATE), expected)
    assert is_longer(piped, RATE, len(SOUND) - 1) and not is_longer(piped, RATE, len(SOUND))
    with pytest.raises(InputError, match="cannot be read"):
        read_mono(put(tmp_path, "a.flac", piped.path.read_bytes()[:-100]), RATE, 30 * RATE)


def test_a_24_bit_wav_from_a_pipe_is_whole(tmp_path):
    whole, as_sox_states_it = encoded("WAV", "PCM_24"), (0x7FFFF000 // 3 * 3).to_bytes(4, "little")
    file = put(tmp_path, "a.wav", whole[:40] + as_sox_states_it + whole[44:])
    assert np.allclose(read_mono(file, RATE, 30 * RATE), SOUND, atol=1e-6)


def test_a_long_mp3_leaves_no_descriptor(tmp_path):
    file = put(tmp_path, "a.mp3", encoded("MP3", sound=np.random.default_rng(0).random(60 * RATE)))
    before = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    assert len(read_mono(file, RATE, RATE)) == RATE
    assert len(os.listdir("/proc/self/fd")) == before  # noqa: PTH208


@pytest.mark.parametrize("name", ["IMG_0001.HEIC", "renamed.jpg"])
def test_a_heic_photo_is_turned_once(tmp_path, name):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    seen = np.asarray(read_rgb(put(tmp_path, name, heic(quality=90, exif=exif.tobytes()))))
    assert np.abs(seen - np.rot90(PHOTO, -1).astype(int)).mean() < 2


def test_a_deep_heic_photo_gets_8_bits(tmp_path):
    seen = read_rgb(put(tmp_path, "a.heic", heic(PHOTO.astype(np.uint16) * 257, quality=90)))
    assert np.abs(np.asarray(seen) - PHOTO.astype(int)).mean() < 2


def test_a_cut_off_heic_photo_is_named(tmp_path):
    with pytest.raises(InputError, match=r"^a\.heic: "):
        read_rgb(put(tmp_path, "a.heic", heic()[:-50]))


def test_a_lock_without_the_reader_is_told_what_to_add(tmp_path, monkeypatch):
    file = put(tmp_path, "a.heic", heic())
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(RecipeMismatch, match=r"Add `pillow-heif` to `toolchain\.packages`"):
        read_rgb(file)


# Without the package's own imports, because torch takes minutes to load on an emulated CPU.
DIGESTS = """
import hashlib, pathlib, sys, types
import toolchain.worker
sys.modules["toolchain.worker.data"] = data = types.ModuleType("toolchain.worker.data")
data.__path__ = [toolchain.worker.__path__[0] + "/data"]
from toolchain.worker.data import clips, images, listing
for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    file = listing.File(path.name, str(path))
    read = images.read_rgb(file) if path.suffix == ".heic" else clips.read_mono(file, 16000, 10**6)
    print(path.name, hashlib.sha256(read.tobytes()).hexdigest())
"""


@pytest.mark.slow
@pytest.mark.parametrize("cpu", ["Haswell", "EPYC-Rome"])
def test_another_cpu_decodes_the_same_bits(tmp_path, cpu):
    if not (qemu := shutil.which("qemu-x86_64", path=os.defpath)):
        pytest.skip("needs qemu-x86_64, from Debian's qemu-user")
    random = np.random.default_rng(0)
    for name, form in LOSSY.items():
        put(tmp_path, name, encoded(*form, sound=random.normal(SOUND, 0.05, (2, len(SOUND))).T))
    for name, kind in (("a.heic", np.uint8), ("b.heic", np.uint16)):
        put(tmp_path, name, heic(random.integers(0, np.iinfo(kind).max, PHOTO.shape, kind)))
    python = Path("/proc/self/cmdline").read_text().split("\0")
    command = [*python[: python.index(sys.executable) + 1], "-B", "-c", DIGESTS, tmp_path]
    here = subprocess.check_output(command, text=True)
    assert len(here.splitlines()) == 5
    assert subprocess.check_output([qemu, "-cpu", cpu, *command], text=True) == here
