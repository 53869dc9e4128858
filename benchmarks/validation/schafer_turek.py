"""Schäfer and Turek's case 2D-1: steady flow past a cylinder in a channel, at Reynolds number 20."""

from pathlib import Path

import jaxprec as jp
from jaxprec import fem

PUBLISHED = {"Drag": "5.57953523384", "Lift": "0.010618948", "Pressure difference": "0.11752016697"}
HEIGHT, DIAMETER, MEAN = 0.41, 0.1, 0.2


def inflow(at):
    y = at.x[1] / HEIGHT
    return 6 * MEAN * y * (1 - y), 0.0


def system(size=0.07, degree=4):
    walls = {"inlet": inflow, "walls": 0.0, "cylinder": 0.0}
    fields = [fem.Field("u", shape=(2,), degree=degree, dirichlet=walls), fem.Field("p", degree=degree - 1)]
    mesh = jp.Mesh.from_geo(Path(__file__).with_name("channel.geo"), size=size)
    return fem.system(mesh, fields, fem.navier_stokes(1e-3))


def run(method=None, **mesh):
    sol = jp.solve(channel := system(**mesh), method)
    drag, lift = -2 * channel.reaction(sol, "cylinder")[:2] / (MEAN**2 * DIAMETER)
    front, back = sol([[0.15, 0.2], [0.25, 0.2]])[:, 2]
    return sol, [drag, lift, front - back]
