"""BusterNet's published training recipe: section 4.2 of its paper."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from clonespot.models.baselines.busternet import Branch, BusterNet
from clonespot.models.baselines.classifiers import Custom5
from clonespot.models.baselines.preprocessing import to_input_tensor
from clonespot.models.baselines.vgg import BLOCK4_POOL
from clonespot.models.device import autocast_half
from clonespot.training.baselines import losses, samples
from clonespot.training.baselines.classifiers import train_classifier
from clonespot.training.baselines.forgeries import get_clone_distribution
from clonespot.training.baselines.losses import Example
from clonespot.training.baselines.options import RecipeOptions, Strategy
from clonespot.training.baselines.splits import LabeledImage, generate_splits
from clonespot.training.baselines.trainer import EpochTrainer, compute_plateau_scale
from clonespot.training.loop import OptimizationConfig
from clonespot.training.run import Run

SAMPLE_COUNTS = 80_000, 10_000, 10_000  # training, validation, test
LEARNING_RATE, FINE_TUNING_LEARNING_RATE = 1e-2, 1e-5
MAX_EPOCHS = 1000  # per stage; early stopping should end it long before
DISCRIMINATOR_EPOCHS = 10


def train_busternet(
    run: Run, model: BusterNet, options: RecipeOptions, manipulations: Sequence[LabeledImage] = ()
) -> list[np.ndarray]:
    """Train `model` and return the test shards. Mani-Det also trains on `manipulations`."""
    mani_det, simi_det = model.mani_det, model.simi_det
    simi_det_only = options.strategy == Strategy.SIMI_DET_ONLY
    simi_det.trunk.load_imagenet_weights(BLOCK4_POOL if options.freeze_trunks else 0)
    if options.freeze_trunks or simi_det_only:
        mani_det.trunk.load_imagenet_weights(BLOCK4_POOL)

    generate_record = partial(
        samples.generate_record,
        model.input_size,
        get_clone_distribution(options),
        _train_discriminator(run, options),
    )
    *splits, test_shards = generate_splits(run, "", generate_record, SAMPLE_COUNTS)
    splits.append(samples.load_manipulation_shards(run, model.input_size, manipulations))
    training_examples, validation_examples, manipulation_examples = (
        _build_cached_examples(run, model, name, shards)
        if options.freeze_trunks
        else losses.build_examples(shards)
        for name, shards in zip(("training", "validation", "outside"), splits, strict=True)
    )
    config = OptimizationConfig(torch.optim.Adam, compute_plateau_scale)
    trainer = EpochTrainer(run, config, options.epochs or MAX_EPOCHS, options.batch)

    def list_trainable_modules(branch: Branch) -> list[nn.Module]:
        return [*([] if options.freeze_trunks else [branch.trunk]), branch.norm, branch.decoder]

    def train_stage(
        name: str,
        modules: list[nn.Module],
        compute_loss: Callable[[Sequence[Example]], Tensor],
        learning_rate: float = LEARNING_RATE,
        extra_examples: Sequence[Example] = (),
    ) -> None:
        trainer.fit(
            name,
            losses.freeze_all_except(model.to(run.device), modules),
            lambda batch, _: compute_loss(batch),
            [*training_examples, *extra_examples],
            validation_examples,
            learning_rate,
        )

    compute_main_loss = partial(losses.compute_main_loss, model, simi_det_only)
    all_modules = [
        *([] if simi_det_only else list_trainable_modules(mani_det)),
        *list_trainable_modules(simi_det),
        model.fusion,
    ]
    if options.strategy == Strategy.STAGE_WISE:
        for name, branch, extra_examples in (
            ("mani-det", mani_det, manipulation_examples),
            ("simi-det", simi_det, []),
        ):
            compute_loss = partial(losses.compute_auxiliary_loss, branch, branch.head, None)
            modules = [*list_trainable_modules(branch), branch.head]
            train_stage(name, modules, compute_loss, extra_examples=extra_examples)
        train_stage("fusion", [model.fusion], compute_main_loss)
        train_stage("everything", all_modules, compute_main_loss, FINE_TUNING_LEARNING_RATE)
    else:
        train_stage(options.strategy, all_modules, compute_main_loss)
    if simi_det_only:
        # The weights file still includes Mani-Det, which must output the zeros Fusion trained on.
        for parameter in mani_det.decoder.blocks[-1].parameters():
            nn.init.zeros_(parameter)
    model.cpu()
    return test_shards


def _train_discriminator(run: Run, options: RecipeOptions) -> Custom5 | None:
    """Train the classifier that filters out obvious samples. The paper does not specify its own."""
    if options.no_filter:
        return None
    discriminator = Custom5()
    epoch_count = min(options.epochs or DISCRIMINATOR_EPOCHS, DISCRIMINATOR_EPOCHS)
    train_classifier(run, discriminator, replace(options, epochs=epoch_count))
    return discriminator.requires_grad_(False)


def _build_cached_examples(
    run: Run, model: BusterNet, split_name: str, shards: list[np.ndarray]
) -> list[Example]:
    """Cache both branches' inputs. The frozen backbones are identical, so only one of them runs."""
    branch = model.to(run.device).simi_det

    def extract_features(shard: np.ndarray) -> np.ndarray:
        with autocast_half(run.device):
            features = [
                branch.trunk(to_input_tensor(pixels[None], run.device))
                for pixels in shard["pixels"]
            ]
        return losses.to_cache_format(torch.cat(features))

    def compute_percentiles(shard: np.ndarray) -> np.ndarray:
        features = losses.from_cache_format(shard, run.device)
        return losses.to_cache_format(branch.feature_transform(features))

    features = run.transform_shards(f"{split_name}-features", extract_features, shards)
    percentiles = run.transform_shards(f"{split_name}-percentiles", compute_percentiles, features)
    return losses.build_examples(shards, features, percentiles)
