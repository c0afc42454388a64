"""The results of Suo and others (2018), doi:10.1109/TNB.2018.2837622, to compare with."""

import pandas as pd

CLASSES = ["diabetes", "obesity", "COPD"]

TABLE_2 = pd.DataFrame.from_dict(
    {
        "Euclidean": [0.5660, 0.5490, 0.6199, 0.5347],
        "Cosine": [0.5981, 0.5920, 0.6032, 0.5914],
        "GMML": [0.5877, 0.5801, 0.6062, 0.5812],
        "ITML": [0.5751, 0.5591, 0.6202, 0.5476],
        "LMNN": [0.6848, 0.6789, 0.6925, 0.6808],
        "SCML": [0.7093, 0.7062, 0.7085, 0.7064],
        "CNN triplet": [0.7736, 0.7731, 0.7740, 0.7730],
        "CNN softmax": [0.8442, 0.8410, 0.8519, 0.8438],
    },
    orient="index",
    columns=["accuracy", "recall", "precision", "F1"],
)

# Rows are true classes and columns predicted ones. Table 2 has no row for PCA.
TABLE_3 = {
    method: pd.DataFrame(
        counts, pd.Index(CLASSES, name="true"), pd.Index(CLASSES, name="predicted")
    )
    for method, counts in {
        "Euclidean": [[250, 211, 22], [56, 440, 21], [103, 208, 120]],
        "Cosine": [[326, 101, 56], [122, 333, 62], [136, 98, 197]],
        "PCA": [[230, 226, 27], [104, 386, 27], [127, 239, 65]],
        "LMNN": [[333, 106, 44], [79, 399, 39], [112, 71, 248]],
        "ITML": [[262, 197, 24], [60, 432, 25], [106, 196, 129]],
        "SCML": [[321, 95, 67], [54, 405, 58], [76, 66, 289]],
        "GMML": [[299, 147, 37], [118, 353, 46], [127, 115, 189]],
        "CNN triplet": [[372, 54, 57], [65, 405, 47], [75, 26, 330]],
        "CNN softmax": [[419, 48, 16], [49, 454, 14], [66, 30, 335]],
    }.items()
}

TABLE_4 = pd.DataFrame.from_dict(
    {
        "Euclidean": [0.4743, 0.4633, 0.0593],
        "GMML": [0.4862, 0.4654, 0.0582],
        "LMNN": [0.5778, 0.5374, 0.1148],
        "ITML": [0.5024, 0.4822, 0.0698],
        "CNN triplet": [0.7351, 0.7561, 0.3599],
    },
    orient="index",
    columns=["Rand", "purity", "NMI"],
)
