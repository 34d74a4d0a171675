"""Finds faces with all three of MTCNN's networks, and draws their boxes and landmarks."""

import argparse

import numpy as np
from face_networks import POOLS, FusedNetwork
from PIL import Image, ImageDraw, ImageOps
from pnet import best_apart, corrected, face_scores, normalized, propose, sides
from skimage.data import astronaut


def judge(photo, boxes, network, size, threshold):
    """Shows the network a square crop around each box. Returns the squares that it takes for faces, and its outputs."""
    centres, radii = (boxes[:, :2] + boxes[:, 2:]) / 2, sides(boxes).max(axis=1, keepdims=True).clip(2) / 2
    squares = np.hstack([centres - radii, centres + radii]).round()
    crops = [np.asarray(photo.crop(square).resize((size, size), Image.Resampling.BOX)) for square in squares.tolist()]
    outputs = network([normalized(crops).reshape(-1, size, size, 3)])[0][:, 0, 0]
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
    arguments = parser.parse_args(command_line)
    photo = Image.open(arguments.photo) if arguments.photo else Image.fromarray(astronaut())
    photo = ImageOps.exif_transpose(photo).convert("RGB")
    faces, pen = find_faces(photo, *map(FusedNetwork, POOLS)), ImageDraw.Draw(photo)
    for box, score, landmarks in zip(*faces, strict=True):
        print(f"A face at {box.round().astype(int).tolist()}, scoring {score:.4f}.")
        pen.rectangle(box.tolist(), outline="lime", width=2)
        for point in landmarks:
            pen.circle(point.tolist(), 2, fill="red")
    photo.save(arguments.output)
    print(f"Drew {len(faces[0])} in {arguments.output}.")


if __name__ == "__main__":
    main()
