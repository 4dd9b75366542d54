"""One bit for each dimension: enough to shortlist, and a 32nd of the memory that an exact scan reads."""

from dataclasses import dataclass
from typing import Self

import faiss
import numpy as np
import numpy.typing as npt

from reidloop_engine.index.flat import Ids, Vectors
from reidloop_engine.index.labels import Mask

TRAINING_ROWS = 2048
TRAINING_ROUNDS = 10
PIECE = 4  # dimensions that share four bits
MOST_PIECES = 256  # faiss sums one byte for each in 16 bits


@dataclass(frozen=True)
class Sketch:
    """faiss's product quantizer with fast scan. It visits every row, so no filter can hide a neighbour."""

    index: faiss.IndexPQFastScan

    @classmethod
    def of(cls, vectors: Vectors) -> Self:
        piece = max(PIECE, -(-vectors.shape[1] // MOST_PIECES))
        pieces = -(-vectors.shape[1] // piece)
        index = faiss.IndexPQFastScan(pieces * piece, pieces, 4, faiss.METRIC_INNER_PRODUCT)
        index.pq.cp.niter = TRAINING_ROUNDS
        padded = _padded(vectors, index.d)
        index.train(np.random.default_rng(0).choice(padded, TRAINING_ROWS, replace=False))
        index.add(padded)
        return cls(index)

    @classmethod
    def from_array(cls, array: npt.NDArray[np.uint8]) -> Self:
        index = faiss.deserialize_index(array)
        assert isinstance(index, faiss.IndexPQFastScan)
        return cls(index)

    def to_array(self) -> npt.NDArray[np.uint8]:
        return faiss.serialize_index(self.index)

    def shortlist(self, query: Vectors, count: int, among: Mask) -> tuple[Ids, Vectors]:
        """Rows with their estimated scores, best first."""
        bitmap = np.packbits(among, bitorder="little")
        only = faiss.SearchParameters(sel=faiss.IDSelectorBitmap(bitmap))  # type: ignore[call-arg, arg-type]
        estimates, rows = self.index.search(_padded(query[None], self.index.d), count, params=only)
        found = rows[0] >= 0
        return rows[0][found], estimates[0][found]

    def wipe(self, rows: Ids) -> None:
        packer, codes = self.index.get_CodePacker(), self.index.codes  # type: ignore[attr-defined]
        blocks = faiss.rev_swig_ptr(codes.get(), codes.size()).reshape(-1, packer.block_size)
        blank = np.zeros(packer.code_size, np.uint8)
        for row in rows.tolist():
            # Given all blocks, faiss's wrapper refuses rows past `block_size * nvec`, however many there are.
            block, place = divmod(row, packer.nvec)
            packer.pack_1(blank, place, blocks[block : block + 1])


def _padded(vectors: Vectors, width: int) -> Vectors:
    missing = width - vectors.shape[1]
    return np.pad(vectors, ((0, 0), (0, missing))) if missing else vectors
