"""AFW and PASCAL face, as annotated by Mathias et al. (2014): one MATLAB file, and the images in `images/`."""

from pathlib import Path

import numpy as np

from facespot.datasets.annotations import LabeledImage
from facespot.datasets.formats.matlab import open_matlab

ANNOTATIONS = {"afw": "new_annotations_AFW.mat", "pascal": "Annotations_Face_PASCALLayout_large_fixed.mat"}


def read_mathias(annotations: Path) -> list[LabeledImage]:
    """Read the MATLAB file `annotations`. The faces that its annotators flagged are ignore regions."""
    images = []
    with open_matlab(annotations) as variables:
        for entry in variables["Annotations"].ravel():
            name = str(entry["imgname"][0])
            rows = np.asarray(entry["objects"], float)
            flagged = rows[:, 5] != 0 if rows.shape[1] > 5 else False
            images.append(LabeledImage.from_boxes(name, annotations.parent / "images" / name, rows[:, :4], flagged))
    return images
