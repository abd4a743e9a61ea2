import numpy as np
import pytest
from PIL import Image

from clonespot.errors import UserError
from clonespot.evaluation.datasets import read_dataset
from tests.support.images import make_authentic_pixels, make_forged_pixels, make_true_mask

AUTHENTIC, FORGED, COLOR_MASK = make_authentic_pixels(), make_forged_pixels(), make_true_mask()
TARGET, SOURCE = COLOR_MASK[..., 0], COLOR_MASK[..., 1]


def create_dataset(directory, files):
    """Write `files`, pixels by relative path, and return the dataset's samples by file name."""
    for name, pixels in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(directory / name)
    return {sample.path.name: sample for sample in read_dataset(directory).samples}


def get_labels(samples):
    return {name: sample.forged for name, sample in samples.items()}


def assert_masks_equal(sample, expected_source, expected_target):
    truth = sample.mask_files.read_masks(TARGET.shape)
    assert (truth.source == (expected_source > 0)).all()
    assert (truth.target == (expected_target > 0)).all()


def test_generic_layout(tmp_path):
    files = {"forged/a.webp": FORGED, "masks/a.png": COLOR_MASK, "authentic/a.png": AUTHENTIC}
    samples = create_dataset(tmp_path, files | {"forged/._a.png": FORGED, "figure.png": FORGED})
    assert get_labels(samples) == {"a.webp": True, "a.png": False}
    assert_masks_equal(samples["a.webp"], SOURCE, TARGET)
    assert read_dataset(tmp_path).unlabeled_count == 1


@pytest.mark.parametrize("white_level", [255, 1])
def test_binary_mask_has_no_roles(tmp_path, white_level):
    mask = (SOURCE | TARGET) // 255 * np.uint8(white_level)
    sample = create_dataset(tmp_path, {"images/a.png": FORGED, "gt/a_gt.png": mask})["a.png"]
    assert_masks_equal(sample, mask, mask)
    assert not sample.mask_files.read_masks(mask.shape).has_roles


def test_casia_has_target_only_masks_and_excludes_splices(tmp_path):
    copy_move = "Tp_S_NRN_M_N_pla00020_pla00020_10988"
    files = {
        "Au/Au_pla_00020.jpg": AUTHENTIC,
        f"Tp/{copy_move}.tif": FORGED,
        "Tp/Tp_D_CRN_S_N_cha00063_art00014_11818.jpg": FORGED,
        f"CASIA 2 Groundtruth/{copy_move}_gt.png": TARGET,
    }
    assert_masks_equal(create_dataset(tmp_path, files)[f"{copy_move}.tif"], 0 * SOURCE, TARGET)
    samples = read_dataset(tmp_path).unspliced_samples
    labels = [(sample.path.stem, sample.forged) for sample in samples]
    assert labels == [("Au_pla_00020", False), (copy_move, True)]


def test_comofod_has_attacks_in_names_and_roles_from_originals(tmp_path):
    files = {"001_O.png": AUTHENTIC, "001_F.png": FORGED, "001_F_JC1.jpg": FORGED}
    masks = {"001_B.png": SOURCE | TARGET, "001_M.png": COLOR_MASK}
    samples = create_dataset(tmp_path, files | masks)
    assert get_labels(samples) == {"001_O.png": False, "001_F.png": True, "001_F_JC1.jpg": True}
    assert [sample.attack for sample in samples.values()] == [None, "JC1", None]
    assert_masks_equal(samples["001_F_JC1.jpg"], SOURCE, TARGET)


def test_coverage_has_one_mask_per_role_at_any_size(tmp_path):
    files = {
        "image/7.tif": AUTHENTIC,
        "image/7t.tif": FORGED,
        "mask/7copy.tif": SOURCE > 0,
        "mask/7forged.tif": TARGET[::2, ::2],
        "mask/7paste.tif": 0 * TARGET,
    }
    samples = create_dataset(tmp_path, files)
    assert get_labels(samples) == {"7.tif": False, "7t.tif": True}
    assert_masks_equal(samples["7t.tif"], SOURCE, TARGET)


def test_micc_reads_labels_from_list_file(tmp_path):
    (tmp_path / "groundtruthDB_220.txt").write_bytes(b"a_scale.jpg\t 0\r\natamp1.jpg 1\r\n\r\n")
    samples = create_dataset(tmp_path, {"a_scale.jpg": AUTHENTIC, "atamp1.jpg": FORGED})
    assert get_labels(samples) == {"a_scale.jpg": False, "atamp1.jpg": True}
    (tmp_path / "groundtruthDB_220.txt").write_text("a_scale.jpg original")
    with pytest.raises(UserError, match="a file name followed by 0 or 1"):
        read_dataset(tmp_path)


def test_cg_1050_reads_labels_from_directory_at_any_depth(tmp_path):
    files = {"TRAINING/ORIGINAL/Im1.jpg": AUTHENTIC, "TRAINING/TAMPERED/T_1/Im1_cm.jpg": FORGED}
    samples = create_dataset(tmp_path, files | {"MASK/Mask_1/Mask1_cm.png": TARGET})
    assert get_labels(samples) == {"Im1.jpg": False, "Im1_cm.jpg": True}
