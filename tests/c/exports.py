#!/usr/bin/env python3
"""Fails unless each shared library exports the public names of its archive, and no others.

usage: exports.py NM INCLUDE_DIRECTORY SHARED STATIC [SHARED STATIC...]
"""

import re
import subprocess
import sys
from pathlib import Path

nm, include, *libraries = sys.argv[1:]
declared = {
    word
    for header in Path(include).rglob("*.h*")
    for word in re.findall(r"\w+", re.sub(r"//.*", "", header.read_text()))
}


def symbols(library, *flags, kinds="A-Za-z"):
    listing = subprocess.check_output([nm, "-C", "--defined-only", *flags, library], text=True)
    return set(re.findall(rf"^\w+ [{kinds}] (.*)", listing, re.MULTILINE))


def is_public(symbol):
    name = re.match(r"(?:[\w ]+ for )?(qccl(?:_\w+|::[\w:~]+))", symbol)
    if not name or "detail" in symbol or re.search(r"::engine\(|::State::", symbol):
        return False
    return declared.issuperset(re.findall(r"\w+", name[1]))


faults = []
for shared, static in zip(libraries[::2], libraries[1::2], strict=True):
    exported = symbols(shared, "--dynamic")
    # Weak symbols are inline functions, of which every user has a copy.
    offered = set(filter(is_public, symbols(static, kinds="TDR")))
    assert offered, f"{static} has no public names"
    faults += [f"{shared} exports {name}" for name in sorted(exported) if not is_public(name)]
    faults += [f"{shared} lacks {name}" for name in sorted(offered - exported)]
sys.exit("\n".join(faults) or None)
