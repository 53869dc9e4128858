"""The solution file: a NumPy .npz archive of plain arrays, one of which is a JSON header."""

from __future__ import annotations

from dataclasses import asdict
from numbers import Real
from pathlib import Path
from typing import TypeVar

import numpy as np
from flax import nnx

from jaxprec import fdm, fem, files  # noqa: F401 (importing them registers their interpolants)
from jaxprec.errors import InputError
from jaxprec.functions import Interpolant, Loader, Pieces
from jaxprec.mesh.division import Division
from jaxprec.mesh.refined import RefinedMesh
from jaxprec.neural.nets import Coefficient, Model
from jaxprec.neural.nets.ansatz import Ansatz, checked
from jaxprec.solution import members, patches  # noqa: F401 (which registers their kind)
from jaxprec.solution.contents import Contents
from jaxprec.solution.report import Report
from jaxprec.system import DofMap, Parameter, RandomField, Range, trees
from jaxprec.system.args import in_space
from jaxprec.typing import Arrays, Header

VERSION = 5
C = TypeVar("C", bound=Contents)


def write(path: Path, contents: Contents, overwrite: bool) -> None:
    """Write the file of `Solution.save`."""
    function, arrays = contents.function.stored()
    dofs = contents.dofs
    interpolant = contents.interpolant
    header: Header = {"format": "solution", "version": VERSION, "function": function, "args": {}}
    header |= {"report": asdict(contents.report), "fields": dofs.fields, "complex": dofs.are_parts}
    plain = {
        "points": dofs.points,
        "components": dofs.components,
        "times": contents.times,
        "values": contents.nodal,
    }
    if contents.pieces:
        plain |= asdict(contents.pieces)
    arrays = files.prefixed("function", arrays) | {name: a for name, a in plain.items() if a is not None}
    if interpolant is not None:
        header["interpolant"] = interpolant.kind
        arrays |= files.prefixed("interpolant", interpolant.to_arrays())
    if contents.trained_on:
        arrays |= files.prefixed("trained_on", vars(contents.trained_on.division))
    header["ranges"] = {}
    for k, (name, span) in enumerate(contents.ranges.items()):
        header["ranges"][name] = {key: x for key, x in vars(span).items() if key not in ("arrays", "mesh")}
        if isinstance(span, RandomField):
            arrays |= files.prefixed(f"range{k}", span.arrays)
    for k, (name, arg) in enumerate(contents.args.items()):
        if isinstance(arg, Coefficient):
            settings, weights = arg.model.to_arrays()
            header["args"][name] = settings | {"positive": arg.positive}
            arrays |= files.prefixed(f"arg{k}", weights)
            if arg.root is not None:
                arrays[f"root{k}"] = np.asarray(arg.root)
            if arg.prior is not None:
                arrays[f"prior{k}"] = np.asarray(arg.prior)
        elif isinstance(arg, Parameter):
            header["args"][name] = None
        elif isinstance(arg, Real) or isinstance(contents.ranges.get(name), Range):
            header["args"][name] = float(arg)
        else:
            header["args"][name] = trees.described(arg, f"arg{k}", arrays)
    with files.writing(path, overwrite) as draft:
        files.write_archive(draft, header, arrays)


def read(cls: type[C], path: Path, net: nnx.Module | None, ansatz: Ansatz | None) -> C:
    """The solution in a file of any format, as an instance of `cls`."""
    header, arrays = files.read_archive(path, "solution", VERSION)
    with files.parsing(path, "solution"):
        return _restored(cls, path, header, arrays, net, ansatz)


def _restored(
    cls: type[C], path: Path, header: Header, arrays: Arrays, net: nnx.Module | None, ansatz: Ansatz | None
) -> C:
    if header["version"] < 3:
        header, arrays = _upgraded(header, arrays)
    interpolant = None
    kind = header.get("interpolant")
    if kind:
        if kind not in Interpolant.kinds:
            raise InputError(f"{path} holds an interpolant of kind {kind!r}. Import its class first.")
        interpolant = Interpolant.kinds[kind].from_arrays(files.unprefixed("interpolant", arrays))
    if ansatz is not None:
        ansatz = checked(ansatz, arrays["points"].shape[1], sum(header["fields"].values()))
    loader = Loader(path, net, interpolant, ansatz)
    function = loader.load(header["function"], files.unprefixed("function", arrays))
    if ansatz and not isinstance(function.level(-1), Model):
        raise InputError(f"{path} holds no network, and so takes no ansatz=.")
    if header["version"] < 5:  # whose networks were judged against the discrete solution
        header["report"]["against"] = "discrete" if header["report"].get("distance") is None else "PDE"
    report = Report(**header["report"] | {"history": list(map(tuple, header["report"]["history"]))})
    dofs = DofMap(arrays["points"], arrays["components"], header["fields"], header.get("complex", False))
    mesh = interpolant.mesh if interpolant else None
    ranges: dict[str, Parameter] = {}
    for k, (name, span) in enumerate(header["ranges"].items()):
        expansion = files.unprefixed(f"range{k}", arrays)
        ranges[name] = RandomField.restored(span, expansion, mesh) if expansion else Range(**span)
    args = {}
    for k, (name, arg) in enumerate(header["args"].items()):
        if isinstance(arg, dict):
            arg = Coefficient(
                Model.from_arrays(arg, files.unprefixed(f"arg{k}", arrays), Loader(path)),
                arg["positive"],
                arrays.get(f"root{k}"),
                arrays.get(f"prior{k}"),
            )
        elif isinstance(arg, list):
            arg = in_space({name: trees.restored(arg, arrays)}, interpolant)[name]
        args[name] = ranges[name] if arg is None else arg
    pieces = Pieces(arrays["breaks"], arrays["knots"]) if "breaks" in arrays else None
    parts = function, dofs, interpolant, args, ranges, arrays.get("values")
    division = files.unprefixed("trained_on", arrays)
    trained_on = RefinedMesh.of(mesh, Division(**division)) if mesh and division else None
    return members.chosen(cls(report, arrays.get("times"), *parts, pieces=pieces, trained_on=trained_on), {})


def _upgraded(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """A file of format 1 or 2 in the layout of format 3.

    Those tell a function's kind by which arrays there are. Format 1 has no args.
    """
    stored = files.unprefixed("network", arrays)
    if stored:
        function = {"kind": "networks" if "window" in stored else "network", "mlp": header["mlp"]}
    else:
        function = {"kind": "interpolated"}
        stored = {"values": np.atleast_2d(arrays.pop("values"))}
    defaults = {"ranges": {}, "args": {}, "function": function}
    return defaults | header, arrays | files.prefixed("function", stored)
