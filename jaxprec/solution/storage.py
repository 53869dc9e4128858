"""The solution file: a NumPy .npz archive of plain arrays, one of which is a JSON header."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx

from jaxprec import fdm, fem, files
from jaxprec.errors import InputError
from jaxprec.nets import MLP, Coefficient, Fourier, Model, Scaling, Separable
from jaxprec.solution.report import Report
from jaxprec.solution.trajectory import Trajectory
from jaxprec.system import DofMap, Interpolant, Range

VERSION = 2
INTERPOLANTS: dict[str, type[Interpolant]] = {
    fem.Interpolant.kind: fem.Interpolant,
    fdm.Interpolant.kind: fdm.Interpolant,
}

Arrays = Mapping[str, np.ndarray]
Network = Model | Trajectory | None
Contents = tuple[Any, ...]
"""A Solution's fields, in order."""


def write(path: Path, contents: Contents, overwrite: bool) -> None:
    report, times, values, unknowns, interpolant, network, args, ranges = contents
    header: dict[str, Any] = {
        "format": "solution",
        "version": VERSION,
        "report": asdict(report),
        "fields": unknowns.fields,
    }
    arrays = {"points": unknowns.points, "components": unknowns.components}
    arrays |= {name: array for name, array in (("times", times), ("values", values)) if array is not None}
    if interpolant is not None:
        header["interpolant"] = interpolant.kind
        arrays |= files.prefixed("interpolant", interpolant.to_arrays())
    if isinstance(network, Model):
        header["mlp"] = _settings(network.net)
        arrays |= files.prefixed("network", _model_arrays(network))
    elif network is not None:
        header["mlp"] = _settings(network.level(0).net)
        arrays |= files.prefixed("network", {**_model_arrays(network.stack), "window": network.window})
    header |= {"ranges": {name: asdict(span) for name, span in ranges.items()}, "args": {}}
    for k, (name, arg) in enumerate(args.items()):
        if isinstance(arg, Coefficient):
            header["args"][name] = {"mlp": _settings(arg.model.net), "positive": arg.positive}
            arrays |= files.prefixed(f"arg{k}", _model_arrays(arg.model))
        else:
            header["args"][name] = None if isinstance(arg, Range) else float(arg)
    with files.writing(path, overwrite) as draft:
        files.write_archive(draft, header, arrays)


def read(path: Path, net: nnx.Module | None) -> Contents:
    header, arrays = files.read_archive(path, "solution", VERSION)
    interpolant = None
    if "interpolant" in header:
        interpolant = INTERPOLANTS[header["interpolant"]].from_arrays(files.under("interpolant", arrays))
    network: Network = None
    if own := files.under("network", arrays):
        if net is None and header["mlp"] is None:
            raise InputError(f"{path} holds the weights of your own network. Load it with net=<that module>.")
        model = _model(_built_in(header["mlp"]) if net is None else net, own, path)
        network = Trajectory(model, own["window"]) if "window" in own else model
    report = Report(**header["report"] | {"history": list(map(tuple, header["report"]["history"]))})
    unknowns = DofMap(arrays["points"], arrays["components"], header["fields"])
    ranges, args = {name: Range(**span) for name, span in header.get("ranges", {}).items()}, {}
    for k, (name, arg) in enumerate(header.get("args", {}).items()):  # version 1 has neither
        if isinstance(arg, dict):
            arg = Coefficient(
                _model(_built_in(arg["mlp"]), files.under(f"arg{k}", arrays), path), arg["positive"]
            )
        args[name] = ranges[name] if arg is None else arg
    return report, arrays.get("times"), arrays.get("values"), unknowns, interpolant, network, args, ranges


def _settings(net: nnx.Module) -> dict[str, Any] | None:
    """What rebuilds a built-in network, up to its variables. None for any other."""
    if type(net) is Separable:
        parts = [_settings(net.first), _settings(net.second)]
        return {"separable": parts} if all(parts) else None
    if type(net) is not MLP or type(net.features) not in (Fourier, type(None)):
        return None
    settings = {name: getattr(net, name) for name in ("inputs", "outputs", "width", "depth", "activation")}
    if net.features is not None:
        settings["features"] = {
            "shape": net.features.frequencies.get_value().shape,
            "hidden": net.features.hidden,
        }
    return settings


def _built_in(settings: dict[str, Any]) -> Any:
    if "separable" in settings:
        return Separable(*map(_built_in, settings["separable"]))
    if features := settings.get("features"):
        settings = settings | {"features": Fourier(np.zeros(features["shape"]), features["hidden"])}
    return MLP(**settings)


def _name(path: tuple[Any, ...]) -> str:
    """A variable's name in the file: the attributes that lead to it, whatever wraps its value."""
    return "/".join(["net", *(str(key.key) for key in path if isinstance(key, jax.tree_util.DictKey))])


def _variables(model: Model) -> dict[str, Any]:
    """The model's arrays by name. Random keys are left out: a network is a function of the point alone."""
    leaves = jax.tree.leaves_with_path((model.params, model.fixed))
    return {_name(path): x for path, x in leaves if not jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)}


def _model_arrays(model: Model) -> Arrays:
    scalings = {"inputs": model.inputs, "outputs": model.outputs}
    arrays = {name: [s.offset, s.factor] for name, s in scalings.items()} | _variables(model)
    return {name: np.asarray(array) for name, array in arrays.items()}


def _model(net: nnx.Module, arrays: Arrays, path: Path) -> Model:
    stacked = int("window" in arrays)  # a trajectory's arrays have one more axis in front
    one = arrays["outputs"][:, 0] if stacked else arrays["outputs"]
    model = Model.of(net, Scaling(*arrays["inputs"]), Scaling(*one), np.float32)
    trained = {_name(path) for path, _ in jax.tree.leaves_with_path(model.params)}
    given = {name: x.shape for name, x in _variables(model).items()}
    stored = {
        name: x.shape[stacked * (name in trained) :] for name, x in arrays.items() if name.startswith("net/")
    }
    if differing := sorted(name for name in given | stored if given.get(name) != stored.get(name)):
        name = differing[0]
        raise InputError(
            f"The network is not the one in {path}: {name} has shape {given.get(name)} in it, and "
            f"{stored.get(name)} in the file."
        )
    params, fixed = jax.tree.map_with_path(lambda p, x: arrays.get(_name(p), x), (model.params, model.fixed))
    return replace(model, params=params, fixed=fixed, outputs=Scaling(*arrays["outputs"]))
