"""The recursive update: least squares in which each sample counts `g` times. It is in neither paper."""

import numpy as np

from steadytap.reference.lms import Array, Result, Rule


def rls(phi: Array, d: Array, forgetting: float, rule: Rule | None = None) -> Result:
    size = phi.shape[1]
    w, y, widths = np.zeros(size, complex), np.zeros(len(d), complex), np.zeros(len(d))
    inverse = np.eye(size, dtype=complex) * 1e3 * size / np.vdot(phi[0], phi[0]).real
    for n, u in enumerate(phi):
        y[n] = np.vdot(w, u)
        g, widths[n] = rule(d[n] - y[n], d[n]) if rule else (1.0, np.inf)
        # A rejected sample does not age the others.
        if g > np.exp(-14):
            gain = g * inverse @ u / (forgetting + g * np.vdot(u, inverse @ u).real)
            w += gain * np.conj(d[n] - y[n])
            inverse = (inverse - np.outer(gain, u.conj() @ inverse)) / forgetting
    return Result(y, widths, w)
