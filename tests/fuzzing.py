"""Damaging sound files at random. Each must then be read, or refused with `InputError`.

`python tests/fuzzing.py KIND SECONDS` goes on for a while, with 4 GiB of memory and 10 s for each file.
"""

import json
import re
import sys
import tempfile
import time
import warnings
from itertools import count
from pathlib import Path

import meshio
import numpy as np

import jaxprec as jp
from jaxprec import files

WORDS = [
    b"",
    b"0",
    b"-1",
    b"99999999999",
    b"2000000000",
    b"1e999",
    b"nan",
    b"1e-300",
    b"*",
    b'"',
    b",",
    b"\xff\xfe",
]
VALUES = [None, -1, 0, 10**11, 1.5, "x", [], {}, [1, 2], True]
ABAQUS = b"""*Part, name=P
*System
1, 0, 0, 2, 0, 0
*Node, nset=N
1, 0, 0
2, 1, 0
3, 1, 1
4, 0, 1
*Element, type=CPS4, elset=all
1, 1, 2, 3, 4
*Nset, nset=G, generate
1, 4, 3
*Surface, name=L
all, S4
*Surface, name=R
all, S2
*Surface, name=B, combine=union
L, R
*End Part
*Instance, name=a, part=P
*End Instance
*Instance, name=b, part=P
1, 0, 0
0, 0, 0, 0, 0, 1, 360
*End Instance
*Tie, name=T
b.L, a.R
"""
NASTRAN = b"""BEGIN BULK
CORD2C,1,,0.,0.,0.,0.,0.,1.
,1.,0.,0.
GRID,1,,0.,0.,0.
GRID,2,1,1.,0.,0.
GRID    3               0.      1.      0.
GRID*   4                               0.              0.              +
*       1.
GRID,5,,1.,0.,1.
GRID,6,,0.,1.,1.
GRID,7,,0.,0.,2.
GRID,8,,0.5,0.,1.5
CPENTA,1,1,1,2,3,4,5,6
CTETRA,2,2,4,5,6,7,,,+
+,,,8
CTRIA3,3,3,1,2,3
ENDDATA
"""
MSH_4_2 = b"""$MeshFormat\n4.2 0 8\n$EndMeshFormat
$PartitionedEntities\n2 0\n1 0 2 0\n1 2 1 2 1 2 0 0 0 0
2 2 1 1 1 0 0 0 1 1 0 1 7 0 1 0 1\n3 2 1 1 2 0 0 0 1 1 0 1 7 0 0\n$EndPartitionedEntities
$Nodes\n1 4 1 4\n2 2 0 4\n1 2 3 4\n0 0 0 1 0 0 1 1 0 0 1 0\n$EndNodes
$Elements\n2 2 1 2\n2 2 2 1\n1 1 2 3\n2 3 2 1\n2 1 3 4\n$EndElements
$GhostElements\n2 2\n1 2 1\n1\n2 1 1\n2\n$EndGhostElements
$ElementData\n1\n"k"\n1\n0\n4\n0\n1\n2\n0\n1 2 1 2\n2\n1 2\n2.5 7\n$EndElementData
"""
TABLE = b'# log\nt;T1;T2\n2026-03-01 00:00:00;20,5;"1.200,25"\n'
TABLE += b"2026-03-01 00:30:00;;1.213,5\n2026-03-01 01:00:00;21;3\n"


def sound(kind, folder):
    """The suffix, some sound files' contents, and what reads one."""
    if kind == "gmsh":
        square, contents = jp.Mesh.box([0, 0], [1, 1], 2), [MSH_4_2]
        points, tags = (
            np.c_[square.points, np.zeros(9)],
            {"gmsh:physical": [np.ones(8, int)], "k": [np.ones(8)]},
        )
        for version, is_binary in ("2.2", False), ("2.2", True), ("4.1", False), ("4.1", True):
            data = tags | {"gmsh:geometrical": tags["gmsh:physical"]} if version == "2.2" else {}
            meshio.gmsh.write(
                folder / "a.msh",
                meshio.Mesh(points, [("triangle", square.cells)], cell_data=data),
                version,
                is_binary,
            )
            contents.append((folder / "a.msh").read_bytes())
        return ".msh", contents, jp.Mesh.read
    if kind == "stored":
        samples = Path(__file__).parent / "solution"
        return "", [path.read_bytes() for path in sorted(samples.glob("format-[35]/*"))], jp.load
    if kind == "table":
        sensors = {"T1": 0.2, "T2": 0.7}
        return (
            ".csv",
            [TABLE],
            lambda path: jp.Observations.read(path, time="t", sensors=sensors, origin="2026-03-01"),
        )
    return (
        {"abaqus": ".inp", "nastran": ".bdf"}[kind],
        [{"abaqus": ABAQUS, "nastran": NASTRAN}[kind]],
        jp.Mesh.read,
    )


def damaged(content, random):
    for _ in range(random.integers(1, 4)):
        start, choice = random.integers(len(content) + 1), random.integers(5)
        words = [*re.finditer(rb"[\w.]+", content)]
        if choice < 2 and words:
            word, other = (words[k] for k in random.integers(len(words), size=2))
            content = (
                content[: word.start()]
                + (other[0] if choice else WORDS[random.integers(len(WORDS))])
                + content[word.end() :]
            )
        elif choice == 2:
            content = content[:start] + random.bytes(1) + content[start + 1 :]
        elif choice == 3:
            content = content[:start] + content[start + random.geometric(0.02) :]
        else:
            content = content[:start] + content[start : start + random.geometric(0.02)] + content[start:]
    return content


def damaged_within(path, random):
    """A stored file whose checksums hold, with one array or one entry of its header changed."""
    header, arrays = files.read_archive(path, "solution", 99)
    if random.random() < 0.5:
        name = list(arrays)[random.integers(len(arrays))]
        own = arrays.pop(name)
        if random.random() < 0.8 and own.dtype.kind in "iuf":
            arrays[name] = [own.ravel()[:1], own.T, own * 0, own.astype(float) + 1e9, -own.astype(int)][
                random.integers(5)
            ]
    else:
        node = header
        while (
            isinstance(node[key := list(node)[random.integers(len(node))]], dict)
            and node[key]
            and random.random() < 0.8
        ):
            node = node[key]
        node[key] = json.loads(json.dumps(VALUES[random.integers(len(VALUES))]))
    files.write_archive(path, header, arrays)


def trials(kind, folder, seeds):
    """For each seed, whether its file was read."""
    suffix, contents, read = sound(kind, folder)
    path = folder / f"damaged{suffix}"
    for seed in seeds:
        random = np.random.default_rng(seed)
        content, is_within = contents[seed % len(contents)], kind == "stored" and random.random() < 0.7
        path.write_bytes(content if is_within or not seed else damaged(content, random))
        if is_within and seed:
            damaged_within(path, random)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                read(path)
            except jp.InputError:
                yield False
            except Exception as error:
                yield error
            else:
                yield True


if __name__ == "__main__":
    import faulthandler
    import resource
    import traceback

    resource.setrlimit(resource.RLIMIT_DATA, (2**32, 2**32))
    end, tally = time.time() + float(sys.argv[2]), {}
    with tempfile.TemporaryDirectory() as folder:
        for seed, outcome in enumerate(trials(sys.argv[1], Path(folder), count())):
            faulthandler.dump_traceback_later(10, exit=True)
            if isinstance(outcome, Exception):
                outcome = f"{type(outcome).__name__} at {traceback.extract_tb(outcome.__traceback__)[-1]}"
            tally.setdefault(outcome, []).append(seed)
            if time.time() > end:
                break
    print({outcome: (len(seeds), seeds[0]) for outcome, seeds in tally.items()})
    print(f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GiB")
