"""Events small enough to score on paper."""

import numpy as np

from gnnpipe.event import Event
from gnnpipe.io.event_checks import checked_event
from gnnpipe.tracks import Tracks
from gnnpipe.truth import Particles, Truth

FIELD = 2.0


def toy_event(labels, *, layers=None, volumes=1, pt=2.0, eta=0.5, radius=0.0, number=0):
    """Hit i has id i and particle labels[i]. Each particle's hits lie along its helix, one a layer by default.

    Particles are numbered from 1; `pt`, `eta` and `radius` are one value for all, or one for each.
    """
    labels = np.array(labels, np.int64)
    count = max(labels.max(initial=0), 1)
    pt, eta, radius = (np.broadcast_to(np.array(values, float), count) for values in (pt, eta, radius))
    step = np.array([(labels[: i + 1] == label).sum() for i, label in enumerate(labels)], np.int64)
    particle = labels.clip(1) - 1
    arc, bending = 50.0 * step, pt[particle] / (0.299792458e-3 * FIELD)
    point = 1j * bending * (1 - np.exp(1j * arc / bending)) * np.exp(1j * labels)
    hits = {
        "x": point.real,
        "y": point.imag,
        "z": arc * np.sinh(eta[particle]),
        "volume_id": np.broadcast_to(volumes, len(labels)),
        "layer_id": step if layers is None else layers,
    }
    zero = np.zeros(count)
    vertex, momentum = np.column_stack([radius, zero, zero]), np.column_stack([pt, zero, pt * np.sinh(eta)])
    particles = Particles(np.arange(1, count + 1), vertex, momentum, zero + 1, np.full(count, 211))
    return checked_event(Event(number, hits)), Truth(np.arange(len(labels)), labels, particles)


def tracks_of(*hit_lists):
    rows = [(hit, track, order) for track, hits in enumerate(hit_lists, 1) for order, hit in enumerate(hits)]
    return Tracks(*np.array(rows, np.int64).reshape(-1, 3).T)
