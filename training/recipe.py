"""The training stages of the default models, in order."""

from collections.abc import Sequence
from dataclasses import replace

from clonespot.models.localization.localizer import BusterNetAligned
from clonespot.models.screen import SimilarityScreen
from clonespot.training.budget import Budgets
from clonespot.training.data.photos import Photo
from clonespot.training.run import Run
from clonespot.training.stages import fusion, hard_negatives, matcher
from clonespot.training.stages.calibration import calibrate_models
from clonespot.training.stages.crops import CropDataset, generate_crop_shards
from clonespot.training.stages.decoder import train_decoder
from clonespot.training.stages.mani_det import train_mani_det
from clonespot.training.stages.photo_crops import prepare_photos
from clonespot.training.stages.translations import train_translation_scorer


def train_models(
    run: Run, localizer: BusterNetAligned, budgets: Budgets, uploads: Sequence[Photo] = ()
) -> SimilarityScreen:
    """Train the localizer stage by stage. The screen is its matcher with a cutoff.

    `uploads` are authentic images that are used only for calibration.
    """
    run = replace(
        run,
        training_photos=prepare_photos(run, "training-photos", run.training_photos),
        validation_photos=prepare_photos(run, "validation-photos", run.validation_photos),
    )
    screen = SimilarityScreen()
    screen.matcher = localizer.eval().simi_det.matcher
    matcher.train_descriptor(run, screen.matcher, budgets.descriptor)
    matcher.train_match_scorer(run, screen.matcher, budgets.match_scorer)
    matcher.train_proposal_scorer(run, screen.matcher, budgets.proposal_scorer)
    train_translation_scorer(run, screen.matcher.translation_scorer, budgets.translation_scorer)

    hard_photos = hard_negatives.mine_with_screen(run, screen)
    run = hard_negatives.oversample_photos(run, hard_photos)
    shards = generate_crop_shards(run, "crops", screen.matcher, budgets.decoder.sample_count)
    crops = CropDataset(run, shards)
    train_decoder(run, "decoder", localizer.simi_det.decoder, crops, budgets.decoder.step_count)
    train_mani_det(run, "mani-det", localizer.mani_det, crops, budgets.mani_det_step_count)

    fusion.train_fusion(run, localizer, hard_photos, budgets.fusion)
    calibrate_models(run, screen, localizer, 1500, uploads)
    return screen
