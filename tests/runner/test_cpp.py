# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The tests in tests/runner/cpp, under ASan and UBSan."""

from examples.models.moshi import Session, library_path, runner_path

from ..conftest import ROOT, call


def test_cpp_tests_pass(sanitized, hibiki_bundle, all_cores):
    result = call(sanitized / "moshi_tests", hibiki_bundle)
    assert result.returncode == 0, result.stdout.decode() + result.stderr
    written = sum(
        p.read_text().count("\nTEST(")
        for p in (ROOT / "tests/runner/cpp").glob("*.cpp")
    )
    assert result.stdout.decode().count("ok ") == written > 0


def test_the_documented_c_example_works(sanitized, hibiki_bundle, pcm):
    result = call(sanitized / "c_example", hibiki_bundle, stdin=pcm.tobytes())
    assert result.returncode == 0, result.stderr
    with Session(hibiki_bundle, temperature=0) as session:
        assert result.stdout.decode() == session.run(pcm).text != ""
    code = (ROOT / "tests/runner/cpp/c_example.c").read_text()
    assert code[code.index("#include") :] in (ROOT / "docs/library.md").read_text()


def test_the_runner_links_neither_libtorch_nor_python():
    linked = call("ldd", runner_path(), library_path()).stdout.decode()
    names = [line.split()[0] for line in linked.splitlines()]
    assert "libexecutorch.so" in names
    assert not [
        name for name in names if name.startswith(("libtorch", "libc10", "libpython"))
    ]
