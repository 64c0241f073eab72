import io
import pickle
from pathlib import Path

import kaldiio
import numpy as np
import pytest
from programs import kaldi
from samples import write_vectors
from sounds import by_sndfile, voice

from sbesv.io import archive
from sbesv.io.archive import Archive

RANDOM = np.random.default_rng(0)
FEATURES = {
    name: RANDOM.normal(size=(rows, 5)).astype("f4") for name, rows in (("a/é.1", 20), ("b", 1), ("file", 9))
}
VECTORS = {name: np.r_[0, 1e-5, RANDOM.normal(size=4)].astype("f4") for name in FEATURES}


def items(path):
    source = Archive(Path(path))
    rows = map(source.item, range(len(source.ids))) if source.kind == "features" else source.read()
    return dict(zip(source.ids, rows, strict=True))


def assert_same(result, expected, tolerance=0):
    assert list(result) == list(expected)
    for name, values in expected.items():
        assert result[name].shape == values.shape
        np.testing.assert_allclose(result[name], values, atol=tolerance, rtol=0)


def ark(arrays):
    file = io.BytesIO()
    kaldiio.save_ark(file, arrays)
    return file.getvalue()


def imported(cli, arrays, *options):
    Path("in.ark").write_bytes(ark(arrays))
    cli("import", *options, "in.ark", "in.h5")


@pytest.mark.parametrize("arrays", [FEATURES, VECTORS])
@pytest.mark.parametrize(
    "route", ["a.ark", "--text a.ark", "--scp a.scp a.ark", "--text --scp a.scp a.ark", "a.npz"]
)
def test_round_trip(cli, arrays, route):
    Path("utt2spk").write_text("file y\nb x\na/é.1 x\nunused z\n")
    imported(cli, arrays, "--utt2spk", "utt2spk")
    cli("export", "--utt2spk", "again", "in.h5", *route.split())
    cli("import", "--utt2spk", "again", "a.scp" if "scp" in route else route.split()[-1], "out.h5")
    assert_same(items("out.h5"), arrays)
    assert Archive(Path("out.h5")).speakers == ["x", "x", "y"]


def test_numpy_reads_and_writes_our_files(cli):
    matrix = np.array(list(VECTORS.values()))
    np.save("x.npy", np.asfortranarray(matrix, np.float64))
    np.savez("table.npz", embeddings=matrix, keys=list(VECTORS))
    np.savez_compressed("rows.npz", one=matrix[:1], two=matrix[1:2])
    Path("list").write_text("".join(f"{name} speaker\r\n" for name in VECTORS))
    assert "--ids" in cli.fails("import", "x.npy", "x.h5")
    assert "--vectors" in cli.fails("import", "rows.npz", "x.h5")
    cli("import", "--vectors", "rows.npz", "x.h5")
    assert_same(items("x.h5"), {"one": matrix[0], "two": matrix[1]})
    for source in ("table.npz", "--ids list x.npy"):
        cli("import", *source.split(), "x.h5")
        assert_same(items("x.h5"), VECTORS)
    cli("export", "x.h5", "y.npy")
    cli("export", "x.h5", "y.npz")
    assert_same(dict(zip(Path("y.ids").read_text().split(), np.load("y.npy"), strict=True)), VECTORS)
    assert_same(np.load("y.npz"), VECTORS)
    Path("y.ids").write_text("a\nb\n")
    assert "there are 2 ids" in cli.fails("import", "y.npy", "x.h5")


def test_imports_match_by_name_and_width(cli):
    def front_end(arrays, name):
        imported(cli, arrays, "--name", name)
        return Archive(Path("in.h5")).fingerprints[archive.FRONT_END]

    first = front_end(VECTORS, "ecapa")
    assert front_end({"z": np.ones(6)}, "ecapa") == first
    assert front_end({"z": np.ones(7)}, "ecapa") != first
    assert front_end(VECTORS, "resnet") != first


def test_supervectors_leave_with_unit_length(cli):
    write_vectors("a.h5", [[3, 4]], kind="adapted")
    cli("export", "a.h5", "a.npy")
    np.testing.assert_allclose(np.load("a.npy"), [[0.6, 0.8]])


class Trap:
    def __reduce__(self):
        return open, ("ran", "w")


def _npy(values):
    file = io.BytesIO()
    np.save(file, values)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("x.ark", b"", "is empty"),
        ("x.ark", b"a [ 1 2 ]\nb [ nan 2 ]\nc [ 1 1e39 ]\n", "2 items (b, c)"),
        ("x.ark", b"a [ 1 2 ]\nb [ 1 2 3 ]\n", "of one width"),
        ("x.ark", b"a [ 1 2 ]\nb [\n 1 2 ]\n", "of one width"),
        ("x.ark", b"a [\n 1 2\n 3 ]\n", "different widths"),
        ("x.ark", b"a [ 1 2 ]\na [ 1 2 ]\n", "1 duplicate id (a)"),
        ("x.ark", b"a [ ]\n", "not empty"),
        ("x.ark", b"a [ 1 2", "truncated"),
        ("x.ark", ark({"a": np.ones(6, "f4")})[:-4], "truncated"),
        ("x.ark", ark(FEATURES)[:-1], "truncated"),
        ("x.ark", b"a \0BFM \4\xff\xff\xff\x7f\4\xff\xff\xff\x7f", "truncated"),
        ("x.ark", b"a PKL" + pickle.dumps(Trap()), "not a Kaldi"),
        ("x.scp", b"a touch ran |\n", "runs no commands"),
        ("x.scp", b"a gone.ark:12\n", "line 1: there is no file gone.ark"),
        ("x.npy", _npy(np.array([Trap()])), "pickled"),
        ("x.npy", _npy(np.ones((1, 9)))[:-8], "truncated"),
        ("x.npy", _npy(np.ones((1, 9), complex)), "complex128"),
        ("x.npz", b"PK", "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_sources_are_refused(cli, name, content, words):
    Path(name).write_bytes(content)
    Path("x.ids").write_text("a\n")
    message = cli.fails("import", name, "out.h5")
    assert name in message
    assert words in message
    assert {path.name for path in Path().iterdir()} == {name, "x.ids"}


def test_utt2spk_must_cover_the_items(cli):
    Path("in.ark").write_bytes(ark(VECTORS))
    Path("utt2spk").write_text("b x\n")
    assert "lacks 2 items" in cli.fails("import", "--utt2spk", "utt2spk", "in.ark", "out.h5")


@pytest.mark.parametrize("method", [None, 1, 3, 5])
def test_kaldis_features_import(cli, method):
    for name, pitch in (("a", 120), ("b", 200)):
        Path(f"{name}.wav").write_bytes(by_sndfile(voice(pitch=pitch)))
    Path("wav.scp").write_text("a a.wav\nb b.wav\n")
    kaldi("compute-mfcc-feats", "--sample-frequency=8000", "scp:wav.scp", "ark:raw.ark")
    options = ["--compress=true", f"--compression-method={method}"] if method else []
    kaldi("copy-feats", *options, "ark:raw.ark", "ark,scp:k.ark,k.scp")
    Path("part.scp").write_text(Path("k.scp").read_text().replace("\n", "[10:19,1:4]\n"))
    for source in ("k.scp", "part.scp"):
        kaldi("copy-feats", f"scp:{source}", "ark:plain.ark")
        kaldi("copy-feats", f"scp:{source}", "ark,t:text.ark")
        expected = dict(kaldiio.load_ark("plain.ark"))
        for name in (source, "text.ark"):
            cli("import", name, "k.h5")
            assert_same(items("k.h5"), expected, 1e-4)


@pytest.mark.parametrize(("option", "tolerance"), [([], 0), (["--text"], 0), (["--compress"], 0.05)])
@pytest.mark.parametrize(("arrays", "program"), [(FEATURES, "copy-feats"), (VECTORS, "copy-vector")])
def test_kaldi_reads_our_exports(cli, option, tolerance, arrays, program):
    imported(cli, arrays)
    cli("export", *option, "--scp", "out.scp", "in.h5", "my out.ark")
    for source in ("scp:out.scp", "ark:my out.ark"):
        kaldi(program, source, "ark:copy.ark")
        assert_same(dict(kaldiio.load_ark("copy.ark")), arrays, tolerance)


def test_an_scp_range_past_its_matrix_is_refused(cli):
    Path("x.ark").write_text("a [\n 1 2\n 3 4\n 5 6 ]\n")
    Path("x.scp").write_text("a x.ark:2[1:5,1:1]\n")
    cli("import", "x.scp", "x.h5")
    assert items("x.h5")["a"].tolist() == [[4], [6]]
    for ranges in ("[1:6]", "[0:2,0:2]"):
        Path("x.scp").write_text(f"a x.ark:2{ranges}\n")
        assert "outside item 'a', of shape (3, 2)" in cli.fails("import", "x.scp", "x.h5")
