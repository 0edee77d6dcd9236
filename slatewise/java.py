"""The Java that runs Kafka and TorchServe."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from slatewise.errors import SlatewiseError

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
    need = "Kafka and TorchServe need Java 25 or later"
    home = os.environ.get("JAVA_HOME")
    if not (java := shutil.which(Path(home, "bin", "java") if home else "java")):
        raise JavaMissing(f"{need}, and there is none {'in JAVA_HOME' if home else 'on the PATH'}")
    said = subprocess.run([java, "-version"], capture_output=True, text=True).stderr
    if not (version := re.search(r'version "(\d+)', said)) or int(version[1]) < 25:
        raise JavaMissing(f"{need}, and {java} says: {said.strip()}")
    return str(java)


def compile_java(java: str, source: Path, library: Path, folder: Path) -> None:
    """By the compiler's module, which Debian's and Ubuntu's JREs have although they have no `javac`."""
    options = "-proc:none", "-cp", str(library), "-d", str(folder), str(source)
    compiler = "-m", "jdk.compiler/com.sun.tools.javac.Main"
    done = subprocess.run([java, *LEAN, *compiler, *options], capture_output=True, text=True)
    if done.returncode:
        said = (done.stdout + done.stderr).strip()
        raise JavaMissing(f"{java} cannot compile {source.name}, so set JAVA_HOME to a JDK: {said}")
