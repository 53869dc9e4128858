"""What users take from a solution: integrals, reactions, pictures and files."""

import io
import shutil
from functools import partial
from typing import Any

import matplotlib.pyplot as plt
import meshio
import numpy as np
import skfem
from skfem.helpers import dot, grad

import jaxprec as jp
from benchmarks.features import inputs
from benchmarks.features.row import Call, Row


def solution(scale: int) -> jp.Solution:
    return inputs.direct(inputs.poisson(inputs.mesh(scale)))


def energy(u: Any, at: Any) -> Any:
    return u.grad @ u.grad


def peer_integral(scale: int) -> Call:
    mesh = inputs.peer_mesh(inputs.mesh(scale))
    u = inputs.peer_solution(inputs.peer_basis(mesh))
    form = skfem.Functional(lambda w: dot(grad(w.u), grad(w.u)))
    return lambda: form.assemble(skfem.Basis(mesh, skfem.ElementTriP2(), intorder=9), u=u)


def reaction(scale: int) -> Call:
    system = inputs.poisson(inputs.mesh(scale))
    return partial(system.reaction, inputs.direct(system), "left")


def peer_reaction(scale: int) -> Call:
    basis = inputs.peer_basis(inputs.peer_mesh(inputs.mesh(scale)))
    u = inputs.peer_solution(basis)
    residual = skfem.LinearForm(lambda v, w: dot(grad(w.u), grad(v)) - 5 * v)
    return lambda: residual.assemble(basis, u=u)[basis.get_dofs(lambda x: x[0] == 0).all()].sum()


def drawn(draw: Any) -> None:
    figure = draw()
    figure.savefig(io.BytesIO())
    plt.close(figure)


def peer_plot(scale: int) -> Call:
    def draw() -> Any:
        figure, axes = plt.subplots(layout="constrained")
        figure.colorbar(axes.tripcolor(*mesh.points.T, mesh.cells, values, shading="gouraud"))
        return figure

    mesh = inputs.mesh(scale).refined()
    values = solution(scale)(mesh.points)[:, 0]
    return partial(drawn, draw)


def peer_export(scale: int) -> Call:
    basis = inputs.peer_basis(inputs.peer_mesh(inputs.mesh(scale)))
    points = np.pad(basis.doflocs.T, ((0, 0), (0, 1)))
    cells = [("triangle6", basis.element_dofs.T)]
    return partial(meshio.write_points_cells, "peer.vtu", points, cells, {"u": inputs.peer_solution(basis)})


def peer_save(scale: int) -> Call:
    mesh = inputs.mesh(scale)
    sol = solution(scale)
    return partial(np.savez_compressed, "peer.npz", mesh.points, mesh.cells, sol.points, sol.values)


def load(scale: int) -> Call:
    solution(scale).save("solution", overwrite=True)
    return lambda: jp.load("solution").values


def peer_load(scale: int) -> Call:
    def call() -> object:
        points, cells, *arrays = np.load("peer.npz").values()
        return inputs.peer_basis(skfem.MeshTri(points.T.copy(), cells.T.copy())), arrays

    peer_save(scale)()
    return call


def march(checkpoint: str | None, scale: int) -> Call:
    system = inputs.heat(inputs.mesh(scale))
    method = jp.March(np.linspace(0, 1, 51), jp.Direct())
    shutil.rmtree("checkpoint", ignore_errors=True)
    call = partial(jp.solve, system, method, checkpoint=checkpoint)
    call()
    return call


ROWS = [
    Row("`integrate`", lambda scale: partial(solution(scale).integrate, energy), "scikit-fem", peer_integral),
    Row("`reaction`", reaction, "scikit-fem", peer_reaction),
    Row("`plot`", lambda scale: partial(drawn, solution(scale).plot), "Matplotlib's `tripcolor`", peer_plot),
    Row(
        "`export`",
        lambda scale: partial(solution(scale).export, "u.vtu", overwrite=True),
        "meshio",
        peer_export,
    ),
    Row(
        "`save`", lambda scale: partial(solution(scale).save, "solution", overwrite=True), "NumPy", peer_save
    ),
    Row("`load`", load, "NumPy and scikit-fem", peer_load),
    Row("Resume a finished march", partial(march, "checkpoint"), "Solving again", partial(march, None)),
]
