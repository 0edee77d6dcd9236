import subprocess

import pytest

from slatewise.java import JavaMissing, compile_java, find_java

pytestmark = pytest.mark.slow


def test_a_source_is_compiled_once_until_it_changes_and_each_time_without_a_cache(tmp_path, monkeypatch):
    java, source, library, jar = find_java(), *(tmp_path / name for name in ("Say.java", "library", "a.jar"))
    library.mkdir()

    def says(word, compiler=java):
        source.write_text(f'void main() {{ IO.print("{word}"); }}')
        compile_java(compiler, [source], library, jar)
        return subprocess.check_output([java, "-cp", jar, "Say"], text=True) == word

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    assert says("one")
    assert says("one", compiler="false")
    with pytest.raises(JavaMissing, match=r"cannot compile Say\.java"):
        says("two", compiler="false")
    monkeypatch.setenv("XDG_CACHE_HOME", str(source))  # no folder can be made there
    assert says("two")
