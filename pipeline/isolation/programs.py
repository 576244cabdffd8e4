"""The programs of the machine that every script finds. Any other must come from a package."""

import os
import shutil
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path

_BASICS = """
    sh bash dash coreutils busybox
    [ arch b2sum base32 base64 basename cat chgrp chmod chown cksum comm cp csplit cut date dd df dir dirname du echo
    env expand expr factor false fmt fold groups head id install join link ln logname ls md5sum mkdir mkfifo mktemp mv
    nice nl nohup nproc numfmt od paste pathchk pr printenv printf pwd readlink realpath rm rmdir seq sha1sum sha224sum
    sha256sum sha384sum sha512sum shuf sleep sort split stat stdbuf stty sum sync tac tail tee test timeout touch tr
    true truncate tsort tty uname unexpand uniq unlink wc whoami yes
    sed awk gawk grep egrep fgrep find xargs diff diff3 cmp patch
    tar gzip gunzip zcat bzip2 bunzip2 bzcat xz unxz xzcat zstd unzstd zstdcat unzip
    which file ldd getconf getent locale hostname getopt flock setsid rev kill ps free lscpu tput clear more less
"""
# Apple's licence keeps its SDK and these tools out of packages.
_OF_MACOS = "xcrun xcode-select xcodebuild sw_vers sysctl codesign otool install_name_tool lipo plutil shasum md5"
_FOLDERS = ("/usr/bin", "/bin", "/usr/sbin", "/sbin", "/run/current-system/sw/bin")


@cache
def basics() -> dict[str, Path]:
    """By name, those that this machine has."""
    names = _BASICS.split() + (_OF_MACOS.split() if sys.platform == "darwin" else [])
    found = {name: shutil.which(name, path=os.pathsep.join(_FOLDERS)) for name in names}
    return {name: Path(path) for name, path in found.items() if path}


def search_path(folder: Path, others: Iterable[Path]) -> str:
    """A value for `PATH` that leads to the basics and to `others`, through links that are made in `folder`."""
    if sys.platform == "win32":  # where making a link takes a privilege
        system = Path(os.environ["SYSTEMROOT"], "System32")
        own = (folder, system, system.parent, system / "Wbem", system / "WindowsPowerShell/v1.0")
        return os.pathsep.join(map(str, (*own, *(program.parent for program in others))))
    folder.mkdir(exist_ok=True)
    for name, program in (basics() | {program.name: program for program in others}).items():
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(program)
    return str(folder)
