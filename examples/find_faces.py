"""Finds faces with all three of MTCNN's networks, and draws their boxes and landmarks."""

import argparse

import numpy as np
from face_networks import POOLS, Network
from PIL import Image, ImageDraw, ImageOps
from skimage.data import astronaut

from tilejit import kernels

WINDOW, STRIDE = 12, 2  # what one output of P-Net sees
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
    found = [np.empty((0, 5))]
    for level in pyramid(photo):
        (outputs,) = network(level)
        rows, columns = np.nonzero(face_scores(outputs) > threshold)
        corners, outputs = STRIDE * np.column_stack([columns, rows]), outputs[rows, columns]
        windows = np.hstack([corners, corners + WINDOW]) * (photo.width / level.shape[2])
        boxes, scores = corrected(windows, outputs), face_scores(outputs)
        found.append(np.column_stack([boxes, scores])[best_apart(boxes, scores, 0.5)])
    candidates = np.vstack(found)
    candidates = candidates[best_apart(candidates[:, :4], candidates[:, 4], 0.7)]
    return candidates[:, :4], candidates[:, 4]


def judge(photo, boxes, network, size, threshold):
    """Shows the network a square crop around each box. Returns the squares that it takes for faces, and its outputs."""
    centres, radii = (boxes[:, :2] + boxes[:, 2:]) / 2, sides(boxes).max(axis=1, keepdims=True).clip(2) / 2
    squares = np.hstack([centres - radii, centres + radii]).round()
    crops = [np.asarray(photo.crop(square).resize((size, size), Image.Resampling.BOX)) for square in squares.tolist()]
    outputs = network(normalized(crops).reshape(-1, size, size, 3))[:, 0, 0]
    is_face = face_scores(outputs) > threshold
    return squares[is_face], outputs[is_face]


def find_faces(photo, pnet, rnet, onet):
    """For each face in an RGB image: its (left, top, right, bottom), its score, and five (x, y) landmarks."""
    boxes, _ = propose(photo, pnet)
    squares, outputs = judge(photo, boxes, rnet, 24, 0.7)
    boxes = corrected(squares, outputs)[best_apart(squares, face_scores(outputs), 0.7)]
    squares, outputs = judge(photo, boxes, onet, 48, 0.8)
    boxes, scores = corrected(squares, outputs), face_scores(outputs)
    landmarks = squares[:, None, :2] + outputs[:, 4:14].reshape(-1, 2, 5).swapaxes(1, 2) * sides(squares)[:, None]
    kept = best_apart(boxes, scores, 0.7, of_smaller=True)
    return boxes[kept], scores[kept], landmarks[kept]


def main(command_line=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", help="an image file (default: scikit-image's astronaut)")
    parser.add_argument("--output", default="faces.png", help="where to save the drawing (default: faces.png)")
    parser.add_argument("--fast", action="store_true", help="multiply less in the 3x3 layers")
    arguments = parser.parse_args(command_line)
    photo = Image.open(arguments.photo) if arguments.photo else Image.fromarray(astronaut())
    photo = ImageOps.exif_transpose(photo).convert("RGB")
    faces, pen = find_faces(photo, *(Network(name, arguments.fast) for name in POOLS)), ImageDraw.Draw(photo)
    for box, score, landmarks in zip(*faces, strict=True):
        print(f"A face at {box.round().astype(int).tolist()}, scoring {score:.4f}.")
        pen.rectangle(box.tolist(), outline="lime", width=2)
        for point in landmarks:
            pen.circle(point.tolist(), 2, fill="red")
    photo.save(arguments.output)
    print(f"Drew {len(faces[0])} in {arguments.output}.")


if __name__ == "__main__":
    main()
