"""Find labeled images in a directory, in the original layouts of the common datasets."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from clonespot.errors import UserError
from clonespot.evaluation.ground_truth import MaskFiles
from clonespot.models.stages import Mask

SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".avif", ".heic", ".tif", ".tiff", ".bmp", ".gif"}
FORGED_DIRECTORY_NAMES = {"forged", "tampered", "fake", "tp"}
AUTHENTIC_DIRECTORY_NAMES = {"authentic", "original", "originals", "pristine", "real", "au"}
SUPPORTED_LAYOUTS = (
    "the directories forged/, authentic/ and masks/, or the original layout of CASIA, CoMoFoD, "
    "COVERAGE, MICC or CG-1050"
)

_MASK_DIRECTORY_PATTERN = re.compile(r"(.*[ _.-])?(masks?|gt|ground[ _-]?truth)", re.IGNORECASE)
_MASK_STEM_PATTERN = re.compile(r".*_(gt|mask)|\d{3}_[BM]|\d+(copy|paste|forged)")
_CASIA_PATTERN = re.compile(r"Au_[a-z]{3}_\d+|[TS]p_(?P<origin>[SD])_.*")
_COMOFOD_PATTERN = re.compile(r"(?P<number>\d{3})_(?P<kind>[OF])(_(?P<attack>[A-Z]{2}\d))?")
_COVERAGE_PATTERN = re.compile(r"(?P<number>\d+)(?P<forged>t?)")


@dataclass(frozen=True)
class Sample:
    path: Path
    forged: bool
    mask_files: MaskFiles | None = None
    attack: str | None = None  # post-processing that the dataset's authors applied
    spliced: bool = False  # forged with a region of another image, so not a copy-move forgery

    def read_target_mask(self, shape: tuple[int, ...]) -> Mask:
        assert self.mask_files
        return self.mask_files.read_masks(shape).target


@dataclass(frozen=True)
class Dataset:
    directory: Path
    samples: list[Sample]
    unlabeled_count: int

    @property
    def unspliced_samples(self) -> list[Sample]:
        """The copy-move forgeries and the authentic images."""
        return [sample for sample in self.samples if not sample.spliced]


def read_dataset(directory: Path) -> Dataset:
    index = _FileIndex(directory)
    samples = [sample for path in index.image_paths if (sample := index.label_image(path))]
    return Dataset(directory, samples, len(index.image_paths) - len(samples))


def subsample_evenly(samples: list[Sample], limit: int) -> list[Sample]:
    """Keep at most `limit` samples per class and attack, evenly spaced in the order given."""
    strata = defaultdict(list)
    for sample in samples:
        strata[sample.forged, sample.attack].append(sample)
    return [
        stratum[index]
        for stratum in strata.values()
        for index in np.linspace(0, len(stratum) - 1, min(limit, len(stratum))).round().astype(int)
    ]


class _FileIndex:
    """The images, masks and label lists below one directory."""

    def __init__(self, directory: Path) -> None:
        self.root = Path(os.path.abspath(directory))
        self.image_paths: list[Path] = []
        self.mask_paths_by_stem: dict[str, list[Path]] = defaultdict(list)
        self.listed_labels: dict[Path, bool] = {}
        for path in _list_visible_files(self.root):
            if path.match("groundtruthDB*.txt"):
                self.listed_labels |= _read_micc_labels(path)
            elif path.suffix.lower() in SUFFIXES:
                parents = path.relative_to(self.root).parts[:-1]
                in_mask_directory = any(map(_MASK_DIRECTORY_PATTERN.fullmatch, parents))
                if in_mask_directory or _MASK_STEM_PATTERN.fullmatch(path.stem):
                    self.mask_paths_by_stem[path.stem].append(path)
                else:
                    self.image_paths.append(path)

    def label_image(self, path: Path) -> Sample | None:
        """Return the sample for `path`, or None if no supported layout gives it a label."""
        if path in self.listed_labels:
            return Sample(path, self.listed_labels[path])
        if match := _COMOFOD_PATTERN.fullmatch(path.stem):
            return self._label_comofod_image(path, match)
        mask_path = self._find_mask(path, path.stem, f"{path.stem}_gt", f"{path.stem}_mask")
        if match := _CASIA_PATTERN.fullmatch(path.stem):
            forged = bool(match["origin"])
            files = MaskFiles(mask_path, white_is_target=True) if mask_path and forged else None
            return Sample(path, forged, files, spliced=match["origin"] == "D")
        match = _COVERAGE_PATTERN.fullmatch(path.stem)
        if match and (sample := self._label_coverage_image(path, match)):
            return sample
        for parent in reversed(path.relative_to(self.root.parent).parts[:-1]):
            if parent.lower() in AUTHENTIC_DIRECTORY_NAMES:
                return Sample(path, forged=False)
            if parent.lower() in FORGED_DIRECTORY_NAMES:
                return Sample(path, True, MaskFiles(mask_path) if mask_path else None)
        return Sample(path, True, MaskFiles(mask_path)) if mask_path else None

    def _label_comofod_image(self, path: Path, match: re.Match[str]) -> Sample:
        forged, mask_files = match["kind"] == "F", None
        if forged and (mask_path := self._find_mask(path, f"{match['number']}_B")):
            original, forgery = (path.with_name(f"{match['number']}_{kind}.png") for kind in "OF")
            image_pair = (original, forgery) if original.exists() and forgery.exists() else None
            mask_files = MaskFiles(mask_path, image_pair=image_pair)
        return Sample(path, forged, mask_files, match["attack"])

    def _label_coverage_image(self, path: Path, match: re.Match[str]) -> Sample | None:
        source_path = self._find_mask(path, f"{match['number']}copy")
        target_path = self._find_mask(path, f"{match['number']}forged")
        if not target_path:
            return None
        mask_files = MaskFiles(target_path, white_is_target=True, source_path=source_path)
        return Sample(path, True, mask_files) if match["forged"] else Sample(path, forged=False)

    def _find_mask(self, image_path: Path, *stems: str) -> Path | None:
        """Of the masks named by `stems`, return the one with the longest path in common."""
        paths = [path for stem in stems for path in self.mask_paths_by_stem.get(stem, ())]
        return max(
            paths, key=lambda path: len(os.path.commonpath([path, image_path])), default=None
        )


def _list_visible_files(root: Path) -> list[Path]:
    paths = []
    for parent, directories, file_names in os.walk(root, followlinks=True):
        directories[:] = [name for name in directories if not name.startswith((".", "__MACOSX"))]
        paths += [Path(parent, name) for name in file_names if not name.startswith(".")]
    return sorted(paths)


def _read_micc_labels(path: Path) -> dict[Path, bool]:
    labels = {}
    for line in filter(str.strip, path.read_text("utf-8-sig", "replace").splitlines()):
        if not (match := re.fullmatch(r"(.+?)\s+([01])", line.strip())):
            raise UserError(f"{path}: expected a file name followed by 0 or 1, got {line!r}")
        labels[path.parent / match[1]] = match[2] == "1"
    return labels
