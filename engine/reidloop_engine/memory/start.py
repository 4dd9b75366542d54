"""Where a person's memory images start (Pr2R, section VII-C)."""

import warnings

import numpy as np
import numpy.typing as npt
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning


def kmeans_start(features: npt.NDArray[np.float32], count: int, seed: int) -> list[int]:
    """The rows nearest to each of `count` k-means centres, or all rows where there are no more."""
    if len(features) <= count:
        return list(range(len(features)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # identical images just give fewer starts
        distances = KMeans(count, n_init=3, random_state=seed).fit_transform(features)
    return sorted(set(distances.argmin(axis=0).tolist()))
