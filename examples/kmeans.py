"""k-means by Lloyd's algorithm. Each round's costly half is a search for every row's one nearest centre."""

import numpy as np

from tilejit import kernels


def kmeans(rows, count, rounds=100, seed=0):
    """The centres, and each row's label. The first centres are drawn by k-means++."""
    rng = np.random.default_rng(seed)
    centres = rows[[rng.integers(len(rows))]]
    while len(centres) < count:
        weights = kernels.nearest(rows, centres, 1)[0][:, 0].cumsum(dtype=float)
        centres = np.vstack([centres, rows[np.searchsorted(weights, rng.random() * weights[-1])]])
    labels = kernels.nearest(rows, centres, 1)[1][:, 0]
    for _ in range(rounds):
        sizes = np.bincount(labels, minlength=count)
        sums = np.stack([np.bincount(labels, column, count) for column in rows.T], axis=1)
        centres[sizes > 0] = sums[sizes > 0] / sizes[sizes > 0, None]
        before, labels = labels, kernels.nearest(rows, centres, 1)[1][:, 0]
        if (labels == before).all():
            break
    return centres, labels


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    places = generator.uniform(0, 1000, (8, 3))
    points = np.float32(places.repeat(5000, axis=0) + generator.standard_normal((40_000, 3)))
    found, groups = kmeans(points, 8)
    print(found.round(1), np.bincount(groups), sep="\n")
