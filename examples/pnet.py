"""MTCNN's first network proposes faces in a photograph, through `gemm` and `prelu`, and again in NumPy."""

from functools import partial
from timeit import repeat

import numpy as np
from face_networks import STRIDE, WINDOW, FusedNetwork, Network, NumpyNetwork
from PIL import Image
from skimage.data import astronaut

from tilejit import kernels

SMALLEST_FACE, PYRAMID_STEP = 20, 0.709


def normalized(pixels):
    return (np.asarray(pixels, np.float32) - 127.5) / 128


def pyramid(photo):
    """Batches of one, each smaller than the last, so that any face fills the window in one of them."""
    scale, levels = WINDOW / SMALLEST_FACE, []
    while min(photo.size) * scale >= WINDOW:
        size = round(photo.width * scale), round(photo.height * scale)
        levels.append(normalized(photo.resize(size, Image.Resampling.BOX))[None])
        scale *= PYRAMID_STEP
    return levels


def face_scores(outputs):
    return kernels.softmax(outputs[..., -2:])[..., 1]


def sides(boxes):
    """The width and height of (left, top, right, bottom) boxes."""
    return boxes[:, 2:] - boxes[:, :2]


def corrected(boxes, outputs):
    return boxes + outputs[:, :4] * np.tile(sides(boxes), 2)


def best_apart(boxes, scores, most_overlap, of_smaller=False):
    """Non-maximum suppression: indices from the best score down, without boxes that overlap a better one."""
    areas, waiting, kept = sides(boxes).prod(axis=1), np.argsort(-scores, kind="stable"), []
    while len(waiting):
        best, rest = waiting[0], waiting[1:]
        corners = np.maximum(boxes[best, :2], boxes[rest, :2]), np.minimum(boxes[best, 2:], boxes[rest, 2:])
        shared = (corners[1] - corners[0]).clip(0).prod(axis=1)
        whole = np.minimum(areas[best], areas[rest]) if of_smaller else areas[best] + areas[rest] - shared
        kept.append(best)
        waiting = rest[shared <= most_overlap * whole]
    return np.array(kept, int)


def propose(photo, network, threshold=0.6):
    """Boxes that may hold a face, and their scores, best first."""
    levels, found = pyramid(photo), [np.empty((0, 5))]
    for level, (outputs,) in zip(levels, network(levels), strict=True):
        rows, columns = np.nonzero(face_scores(outputs) > threshold)
        corners, outputs = STRIDE * np.column_stack([columns, rows]), outputs[rows, columns]
        windows = np.hstack([corners, corners + WINDOW]) * (photo.width / level.shape[2])
        boxes, scores = corrected(windows, outputs), face_scores(outputs)
        found.append(np.column_stack([boxes, scores])[best_apart(boxes, scores, 0.5)])
    candidates = np.vstack(found)
    candidates = candidates[best_apart(candidates[:, :4], candidates[:, 4], 0.7)]
    return candidates[:, :4], candidates[:, 4]


def main():
    photo = Image.fromarray(astronaut())
    levels, ours, reference = pyramid(photo), Network("pnet"), NumpyNetwork("pnet")
    error = max(np.abs(x - y).max() for x, y in zip(ours(levels), reference(levels), strict=True))
    print(f"P-Net on {len(levels)} sizes of the photograph differs from NumPy by at most {error:.1e}.")
    boxes, scores = propose(photo, ours)
    print(f"The best of {len(boxes)} proposals is {boxes[0].round().astype(int).tolist()}, scoring {scores[0]:.4f}.")
    print(f"With {kernels.variants('gemm', np.float32)[0].isa} kernels and {kernels.get_num_threads()} threads:")
    for name, network in ("gemm and prelu", ours), ("fused, in strips", FusedNetwork("pnet")), ("NumPy", reference):
        print(f"{name:>18}: {min(repeat(partial(network, levels), number=1, repeat=5)) * 1e3:5.1f} ms")


if __name__ == "__main__":
    main()
