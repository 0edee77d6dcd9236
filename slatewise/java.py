"""The Java that runs Kafka and TorchServe."""

import os
import re
import shutil
import subprocess
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

from slatewise.disk import make_folder, user_cache, write_whole
from slatewise.errors import SlatewiseError

OLDEST = 25
# The first compiler tier and the serial collector start sooner, and leave the cores to the other roles.
# A heap would start at a 64th of the machine's memory.
LEAN = (
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-XX:+UseCompactObjectHeaders",
    "-Xms64m",
)


class JavaMissing(SlatewiseError):
    """This machine has no Java that is new enough."""


def find_java() -> str:
    need = f"Kafka and TorchServe need Java {OLDEST} or later"
    home = os.environ.get("JAVA_HOME")
    if not (java := shutil.which(Path(home, "bin", "java") if home else "java")):
        raise JavaMissing(f"{need}, and there is none {'in JAVA_HOME' if home else 'on the PATH'}")
    said = subprocess.run([java, "-version"], capture_output=True, text=True).stderr
    if not (version := re.search(r'version "(\d+)', said)) or int(version[1]) < OLDEST:
        raise JavaMissing(f"{need}, and {java} says: {said.strip()}")
    return str(java)


def compile_java(java: str, sources: list[Path], library: Path, jar: Path) -> None:
    """That takes a second, so the user's cache keeps the jar if it can."""
    inputs = list(map(Path.read_bytes, sources)), library.stat().st_size, OLDEST
    name = f"{jar.stem}-{sha256(repr(inputs).encode()).hexdigest()[:16]}.jar"
    no_cache = suppress(OSError, RuntimeError)  # a container's user may have no home
    with no_cache:
        shutil.copyfile(user_cache() / name, jar)
        return
    with TemporaryDirectory(dir=jar.parent) as classes:
        # Debian's and Ubuntu's JREs have the compiler's module, although they have no `javac`.
        compiler = "-m", "jdk.compiler/com.sun.tools.javac.Main"
        options = ["-source", str(OLDEST), "-target", str(OLDEST), "-proc:none"]
        options += ["-cp", str(library), "-d", classes, *map(str, sources)]
        done = subprocess.run([java, *LEAN, *compiler, *options], capture_output=True, text=True)
        if done.returncode:
            said = (done.stdout + done.stderr).strip()
            raise JavaMissing(f"{java} cannot compile {sources[0].name}, so set JAVA_HOME to a JDK: {said}")
        with ZipFile(jar, "w") as archive:
            for file in Path(classes).rglob("*.class"):
                archive.write(file, file.relative_to(classes))
    with no_cache:
        make_folder(user_cache())
        write_whole(user_cache() / name, jar.read_bytes())
